"""The script that shows a reproducer's failure, and passes once the fault is fixed."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from jitconform import checks
from jitconform.backends import VIRTUAL_CPUS
from jitconform.diagnosis.reproducer import RESERVED, Reproducer
from jitconform.diagnosis.scripts.assertions import Assertions
from jitconform.diagnosis.scripts.printing import Printer, block
from jitconform.diagnosis.scripts.writer import Unwritable, Writer
from jitconform.model import dtypes
from jitconform.model.case import Presentation
from jitconform.model.dtypes import Array
from jitconform.model.precision import TF32
from jitconform.model.result import Result


@dataclass(frozen=True)
class Script:
    text: str
    imports: tuple[str, ...]
    """The modules that the script needs besides the framework and NumPy."""
    files: Mapping[str, Array] = field(default_factory=dict)
    """The large arrays that the script loads, keyed by file name."""

    def saved_as(self, file: Path) -> Path:
        file.write_text(self.text, "utf-8")
        for name, array in self.files.items():
            np.save(file.with_name(name), array if hasattr(np, array.dtype.name) else array.view(f"V{array.itemsize}"))
        return file


def write(reproducer: Reproducer, result: Result, title: str, absltest: bool) -> Script:
    """Write the script. Called in a worker, since a derivative's directions depend on what the function returns."""
    if whole := reproducer.whole:
        return Script(assembled(title, whole.preamble, [], [f"rerun({whole.expression})"], absltest), ("jitconform",))
    with checks.checking():
        draft = _Draft(reproducer)
        if reproducer.cell.mode:
            draft.differentiate()
        setup, call = draft.call()
        lines = [*setup, *Assertions(draft.writer, reproducer, result, draft.results).around(call, draft.eager_call)]
    dialect, cell = reproducer.dialect, reproducer.cell
    if cell.device == "gpu":
        lines = [block(f"with {dialect.on_gpu}", lines)]
    setting = (
        dialect.only_the_cpu if cell.device == "cpu" else "" if result.matmul == TF32.name else dialect.without_tf32
    )
    if cell.device == "cpu" and draft.how.sharded is not None:
        setting += "\n" + dialect.cpus.format(count=VIRTUAL_CPUS)
    heading = draft.writer.heading(dialect.imports, "\n".join([*draft.functions, *lines]))
    text = assembled(title, f"{heading}\n\n{setting}\n{dialect.wide * draft.is_wide}", draft.functions, lines, absltest)
    return Script(text, ("jitconform",) if "from jitconform" in heading else (), draft.writer.literals.files)


def assembled(title: str, heading: str, functions: list[str], lines: list[str], absltest: bool) -> str:
    main = "\n".join(lines)
    if absltest:
        heading = f"from absl.testing import absltest\n{heading}"
        case = block("class CompilationTest(absltest.TestCase)", [block("def test_keeps_the_meaning(self)", lines)])
        main = f'{case}\n\n\nif __name__ == "__main__":\n    absltest.main()'
    comment = "\n".join(f"# {line}" for line in title.splitlines())
    return "\n\n\n".join([f"{comment}\n\n{heading.strip()}", *functions, main]) + "\n"


@dataclass
class _Draft:
    """Builds up one function of flat arrays, and the arrays to call it on."""

    reproducer: Reproducer
    results: dict[str, str] = field(default_factory=dict)
    """Maps the harness's path for each of a derivative's results to the script's expression for it."""
    eager_call: str = ""

    def __post_init__(self) -> None:
        reproducer, program = self.reproducer, self.reproducer.program
        assert program is not None
        self.how, self.arrays = reproducer.presentation or Presentation(), dict(reproducer.arrays)
        self.writer = Writer(reproducer.dialect, [*self.arrays, *RESERVED], may_save=True)
        self.is_wide, self.function = program.needs_64_bits, self.writer.fresh("f")
        printer = Printer(self.writer, reproducer.cell.framework, self.how.unknown_shapes)
        self.functions = [printer.function(program, self.function, list(self.arrays))]

    def differentiate(self) -> None:
        derivative, dialect = checks.prepare(self.reproducer.loaded(), 0).derivative, self.reproducer.dialect
        sources = ", ".join(list(self.arrays)[position] for position in derivative.positions)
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
            lines = dialect.derivatives[mode].format(sources=sources, results=results, directions=given)
            self._define("gradient" if mode == "reverse" else "pushforward", [lines])
            results = f"{self.function}({self._names})"
            if conjugated:
                self._define("conjugated", [f"return [{dialect.conjugate.format('each')} for each in {results}]"])
                results = f"{self.function}({self._names})"
        self.results = {name: f"result[{n}]" for n, name in enumerate(derivative.names)}

    def call(self) -> tuple[list[str], str]:
        """Return the statements that make the arguments and the compiled function, and the expression that calls it."""
        dialect, how, function = self.reproducer.dialect, self.how, self.function
        names = list(self.arrays)
        given, constants = names[: len(names) - how.constants], names[len(names) - how.constants :]
        arrays = dict(self.arrays)
        if how.piece is not None:
            raise Unwritable("the failure needs several calls of one compiled function")
        if how.vectorised:
            rows = zip(arrays.items(), how.neighbours, strict=True)
            arrays = {name: np.stack([other, array, other]) for (name, array), other in rows}
            function = self._define(
                "batched", [f"return {dialect.vectorised.format(function=function, batches=self._names)}"]
            )
        self.eager_call = f"{function}({self._names})"
        if how.sharded is not None:
            body = dialect.sharded.format(function=function, arguments=self._names, axis=how.sharded)
            function = self._define("sharded", [body])
        if constants:
            everything = ", ".join([*given, *(dialect.tensor.format(array=name) for name in constants)])
            function, self.eager_call = (
                f"lambda {', '.join(given)}: {function}({everything})",
                f"{function}({everything})",
            )
        lines = [line for name in names for line in self._assignment(name, arrays[name], name in given)]
        specs = (dialect.spec.format(shape=[None] * arrays[n].ndim, dtype=arrays[n].dtype.name) for n in given)
        options = dialect.signature.format(specs=", ".join(specs)) if how.unknown_shapes else ""
        compiled = dialect.jit.format(function=function.replace("lambda :", "lambda:"), options=options)
        return [*lines, f"compiled = {compiled}"], f"compiled({', '.join(given)})"

    @property
    def _names(self) -> str:
        return ", ".join(self.arrays)

    def _define(self, name: str, lines: list[str]) -> str:
        self.function = self.writer.fresh(name)
        self.functions.append(block(f"def {self.function}({self._names})", lines))
        return self.function

    def _assignment(self, name: str, array: Array, is_argument: bool) -> Iterator[str]:
        text, tensor = self.writer.literals.assignment(name, array), self.reproducer.dialect.tensor
        if not is_argument or dtypes.kind(array.dtype) == "string":
            yield text
        elif match := re.fullmatch(rf"{name} = (.*)", text):
            yield f"{name} = {tensor.format(array=match[1])}"
        else:
            yield from (text, f"{name} = {tensor.format(array=name)}")
