"""The script that shows a reproducer's failure, and passes once the fault is fixed."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from jitconform import checks
from jitconform.checks.trial import Trial, trials
from jitconform.diagnosis.reproducer import RESERVED, Reproducer
from jitconform.diagnosis.scripts.assertions import Assertions
from jitconform.diagnosis.scripts.printing import Printer, block
from jitconform.diagnosis.scripts.syntax import Unwritable
from jitconform.diagnosis.scripts.writer import Writer
from jitconform.model import dtypes
from jitconform.model.case import Presentation
from jitconform.model.dtypes import Array
from jitconform.model.errors import NotApplicable
from jitconform.model.result import Result


@dataclass(frozen=True)
class Script:
    text: str
    imports: tuple[str, ...]
    """What it needs beyond the framework and NumPy."""


def write(reproducer: Reproducer, result: Result, title: str, absltest: bool) -> Script:
    """Write the script. Called in a worker, since a derivative's directions depend on what the function returns."""
    with checks.checking():
        draft = _Draft(reproducer)
        if reproducer.cell.mode:
            draft.differentiate(result)
        setup, call = draft.call()
        steps = Assertions(draft.writer, reproducer, result, draft.results, draft.variable).around(
            call, draft.eager_call
        )
    writer, dialect = draft.writer, reproducer.dialect
    lines = [*setup, *steps]
    if reproducer.cell.device != "cpu":
        device = reproducer.cell.device
        lines = [block(f"with {dialect.on_device.format(device=device, DEVICE=device.upper())}", lines)]
    main = "\n".join(lines)
    if absltest:
        writer.imports.lines.add("from absl.testing import absltest")
        lines = [*(f"global {name}" for name in draft.handles), *lines]
        case = block("class CompilationTest(absltest.TestCase)", [block("def test_keeps_the_meaning(self)", lines)])
        main = f'{case}\n\n\nif __name__ == "__main__":\n    absltest.main()'
    body = "\n\n\n".join([*writer.blocks, main])
    comment = "\n".join(f"# {line}" for line in title.splitlines())
    top = [comment, writer.imports.text(dialect.imports, body), dialect.wide if draft.is_wide else ""]
    return Script("\n\n".join(filter(None, top)) + f"\n\n\n{body}\n", writer.imports.beyond(dialect))


@dataclass
class _Draft:
    """Builds up one function of flat arrays, and the arrays to call it on."""

    reproducer: Reproducer
    results: dict[str, str] = field(default_factory=dict)
    """By their paths in the harness, expressions for those of a derivative's results."""
    handles: dict[str, str] = field(default_factory=dict)
    """By the globals that are to hold them, expressions for the variables that are differentiated."""
    eager_call: str = ""

    def __post_init__(self) -> None:
        reproducer, source = self.reproducer, self.reproducer.sources.get(self.reproducer.cell.framework)
        self.how = reproducer.presentation or Presentation()
        self.arrays, self.is_compiled = dict(reproducer.arrays), bool(source and source.is_compiled)
        self.writer = writer = Writer(reproducer.dialect, [*self.arrays, *RESERVED, *(source.names if source else ())])
        self.is_wide = any(dtypes.is_64_bit(array.dtype) for array in self.arrays.values())
        if reproducer.program:
            self.function, printer = (
                writer.fresh("f"),
                Printer(writer, reproducer.cell.framework, self.how.unknown_shapes),
            )
            definition = printer.function(reproducer.program, self.function, list(self.arrays))
            writer.blocks.append(definition)
            self.is_wide |= reproducer.program.needs_64_bits
        elif source:
            writer.imports, writer.has_state, self.function = source.imports, source.has_state, source.function
            writer.blocks += filter(None, [source.definitions])
            if source.arguments != self._names or not source.function.isidentifier():
                self._define("f", [f"return {source.function}({source.arguments})"])
        self._primal = self.function, self._names

    def variable(self, name: str) -> str:
        if (template := self.reproducer.dialect.variable) is None:
            raise Unwritable(f"a script cannot name the variable {name!r}")
        return template.format(function=self._primal[0], arguments=self._primal[1], name=name)

    def differentiate(self, result: Result) -> None:
        trial, dialect = self._failing_trial(result), self.reproducer.dialect
        derivative, variables = trial.derivative, trial.weights
        sources = ", ".join(list(self.arrays)[position] for position in derivative.positions)
        self.handles = handles = {self.writer.fresh(name): self.variable(name) for name in variables}

        call = f"{self.function}({self._names})"
        picked = [path.replace("result", call, 1) for path in derivative.outputs]
        results = f"[{picked[0]}]"
        if len(picked) > 1:
            results = f"(lambda result: [{', '.join(derivative.outputs)}])({call})"
        is_complex = any(dtypes.kind(array.dtype) == "complex" for array in derivative.arguments.arrays)
        (_, drawn), _ = derivative.arguments.rebuild(derivative.arguments.arrays)
        for mode, directions in zip(derivative.modes, drawn, strict=True):
            names = [self.writer.fresh("cotangent" if mode == "reverse" else "tangent") for _ in directions]
            self.arrays |= zip(names, directions, strict=True)
            conjugated = is_complex and dialect.conjugate and mode == "reverse"
            given = ", ".join(dialect.conjugate.format(name) if conjugated else name for name in names)
            extra = (", " if sources and handles else "") + ", ".join(handles)
            lines = dialect.derivatives[mode].format(
                sources=sources, variables=extra, results=results, directions=given
            )
            self._define("gradient" if mode == "reverse" else "pushforward", [lines])
            results = f"{self.function}({self._names})"
            if conjugated:
                self._define("conjugated", [f"return [{dialect.conjugate.format('each')} for each in {results}]"])
                results = f"{self.function}({self._names})"
        self.results, self.is_compiled = {name: f"result[{n}]" for n, name in enumerate(derivative.names)}, False

    def call(self) -> tuple[list[str], str]:
        """Statements that make the arguments and the compiled function, and the call of it."""
        dialect, how, function = self.reproducer.dialect, self.how, self.function
        names = list(self.arrays)
        given, constants = names[: len(names) - how.constants], names[len(names) - how.constants :]
        arrays = dict(self.arrays)
        if how.piece is not None:
            raise Unwritable("the failure needs several calls of one compiled function")
        if how.vectorised:
            rows = zip(arrays.items(), how.neighbours, strict=True)
            arrays = {name: np.stack([other, own, other]) for (name, own), other in rows}
            function = self._define(
                "batched", [f"return {dialect.vectorised.format(function=function, batches=self._names)}"]
            )
        self.eager_call = f"{function}({self._names})"
        if constants:
            everything = ", ".join([*given, *(dialect.tensor.format(array=name) for name in constants)])
            function, self.eager_call = (
                f"lambda {', '.join(given)}: {function}({everything})",
                f"{function}({everything})",
            )
        lines = [line for name in names for line in self._assignment(name, arrays[name], name in given)]
        specs = (dialect.spec.format(shape=[None] * arrays[n].ndim, dtype=arrays[n].dtype.name) for n in given)
        options = dialect.signature.format(specs=", ".join(specs)) if how.unknown_shapes else ""
        if self.is_compiled:
            return lines, f"{function}({', '.join(given)})"
        compiled = dialect.jit.format(function=function.replace("lambda :", "lambda:"), options=options)
        lines += [f"{handle} = {lookup}" for handle, lookup in self.handles.items()]
        return [*lines, f"compiled = {compiled}"], f"compiled({', '.join(given)})"

    @property
    def _names(self) -> str:
        return ", ".join(self.arrays)

    def _failing_trial(self, result: Result) -> Trial:
        """A port's weights are differentiated apart from its arguments."""
        for trial in trials(self.reproducer.loaded(), 0, resize=False):
            with suppress(NotApplicable):
                if trial.derivative and (not result.worst or result.worst.array in trial.derivative.names):
                    return trial
        raise Unwritable("the failure is not in a derivative")

    def _define(self, name: str, lines: list[str]) -> str:
        self.function = self.writer.fresh(name)
        self.writer.blocks.append(block(f"def {self.function}({self._names})", lines))
        return self.function

    def _assignment(self, name: str, array: Array, is_argument: bool) -> Iterator[str]:
        text, tensor = self.writer.literals.assignment(name, array), self.reproducer.dialect.tensor
        if not is_argument or dtypes.kind(array.dtype) == "string":
            yield text
        elif found := re.fullmatch(rf"{name} = (.*)", text):
            yield f"{name} = {tensor.format(array=found[1])}"
        else:
            yield from (text, f"{name} = {tensor.format(array=name)}")
