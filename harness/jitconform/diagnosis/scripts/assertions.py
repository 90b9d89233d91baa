"""The end of a script: the calls, and the assertion that fails while the fault is there."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import copysign, inf, isfinite
from typing import Any

from jitconform.diagnosis.reproducer import Reproducer
from jitconform.diagnosis.scripts.literals import number
from jitconform.diagnosis.scripts.printing import block
from jitconform.diagnosis.scripts.writer import Unwritable, Writer
from jitconform.diagnosis.symptom import worst_kind
from jitconform.model.faults import Blame, Element, Kind
from jitconform.model.result import Result
from jitconform.ops.op import Op

DUE = "it returns, but should raise"


@dataclass(frozen=True)
class Assertions:
    writer: Writer
    reproducer: Reproducer
    result: Result
    results: Mapping[str, str]

    def around(self, call: str, eager_call: str) -> list[str]:
        result, kind = self.result, worst_kind(self.result.faults)
        compares, eagerly = result.blame is Blame.COMPILATION, self.writer.dialect.eagerly.format(call=eager_call)

        if kind in (Kind.ERROR_DROPPED, Kind.NOT_REFUSED):
            note = [f"# Without the compiler it raises {result.error}."] if compares and result.error else []
            raises = block("except Exception as error", ['print("raises", type(error).__name__)'])
            returns = block("else", [f'raise AssertionError(f"{DUE}: {{result}}")'])
            return ["", *note, block("try", [f"result = {call}"]), raises, returns]
        if result.worst:
            got, assertion = self._element(result.worst), self._within_budget(result.worst)
        elif layout := result.layout:
            array = self._array(layout.array)
            got = f"{array}.shape{'[1:]' * self._is_batched}" if kind is Kind.SHAPE else f"{array}.dtype.name"
            assertion = f"assert got == {layout.shape if kind is Kind.SHAPE else layout.dtype!r}, got"
        elif kind is Kind.STRUCTURE:
            raise Unwritable("a script cannot assert the structure of a result")
        else:
            shown = [eagerly, 'print("eager:", eager, flush=True)'] if compares and not result.faults else []
            return ["", *shown, f'print("compiled:", {call})']
        eager = re.sub(r"(?<![\w.'])result(?!\w)", "eager", got)
        shown = [eagerly, f'print("eager:   ", {eager})'] if compares else []
        return ["", f"result = {call}", f"got = {got}", 'print("compiled:", got)', *shown, assertion]

    @property
    def _is_batched(self) -> bool:
        how = self.reproducer.presentation
        return bool(how and how.vectorised)

    def _element(self, worst: Element) -> str:
        index = ", ".join(map(str, (*[1] * self._is_batched, *worst.index)))
        if worst.array in self.results or worst.array.startswith("result"):
            return f"{self._array(worst.array)}{f'[{index}]' if index else ''}.item()"
        return f"np.asarray({self._residual(worst.array)})[{', '.join(map(str, worst.index)) or '()'}].item()"

    def _array(self, path: str) -> str:
        return self.writer.dialect.to_numpy.format(tensor=self.results.get(path, path))

    def _residual(self, identity: str) -> str:
        """Return an expression for an identity that a decomposition's factors must satisfy, which is what is judged."""
        program, writer = self.reproducer.program, self.writer
        assert program is not None
        step, names = program.steps[-1], dict(zip(program.inputs, self.reproducer.arrays, strict=True))

        def wide(tensor: str) -> str:
            return f"{writer.dialect.to_numpy.format(tensor=tensor)}{'[1]' * self._is_batched} * np.longdouble(1)"

        results = ", ".join(
            wide(f"result[{n}]" if len(step.results) > 1 else "result") for n in range(len(step.results))
        )
        operands = ", ".join(wide(names[var]) for var in step.operands)
        assert isinstance(step.op, Op)
        identities = f"{writer.catalogued(step.op)}.factors.identities"
        call = f"{identities}(({results},), {operands}, {writer.arguments((), step.options)})"
        return f"{call}[{identity!r}].value"

    def _within_budget(self, worst: Element) -> str:
        right, got, kind = parsed(worst.right), parsed(worst.compiled), worst_kind(self.result.faults)
        if kind is Kind.INFINITY and isinstance(got, float) and isfinite(got):
            right = copysign(inf, right)
        if isinstance(right, str):
            return f"assert got == {right!r}, got"
        if isinstance(right, int) or kind is Kind.ZERO_SIGN or not isfinite(abs(right)):
            return f"np.testing.assert_equal(got, {number(right)})"
        # `right` is printed rounded, so a value just outside the budget could pass. The tolerance is then tightened.
        allowed = float(f"{worst.budget or 0:.2g}")
        allowed = allowed if not abs(got - right) <= allowed * 1.01 else float(f"{abs(got - right) * 0.9:.2g}")
        return f"np.testing.assert_allclose(got, {number(right)}, rtol=0, atol={allowed!r})"


def parsed(text: str) -> Any:
    """Return an element's value, given its text in a result or in a script's output."""
    for read in (int, float, complex):
        try:
            return read(text)
        except ValueError:
            continue
    return {"True": True, "False": False}.get(text, text)
