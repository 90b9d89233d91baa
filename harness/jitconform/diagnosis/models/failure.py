"""A model's failing call, as programs that can be shrunk and as a script that makes the whole call."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from jitconform import backends, checks
from jitconform.checks.trial import Trial
from jitconform.diagnosis import issue
from jitconform.diagnosis.confirmation import ScriptRun
from jitconform.diagnosis.locating import piece
from jitconform.diagnosis.models import endings
from jitconform.diagnosis.models.calling import Caller, Loading
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.diagnosis.scripts import script as scripts
from jitconform.diagnosis.scripts.assertions import parsed
from jitconform.diagnosis.scripts.printing import block
from jitconform.diagnosis.scripts.script import Script
from jitconform.diagnosis.scripts.writer import Unwritable, Writer
from jitconform.model.errors import NotApplicable
from jitconform.model.faults import USER_BLAMES, Blame, Element
from jitconform.model.gaps import Effect
from jitconform.model.result import DEATHS, Result
from jitconform.model.run import Run, Uncompiled
from jitconform.oracle.noting import Unimportable

_MOST_VALUES, _MOST_WORK = 1_000_000, 20_000_000
"""The most values and `Step.work` of a model that is shrunk as a whole, since each attempt judges it again."""
_WRAPPERS = {
    "tf": (
        "def with_xla(function):\n    return tf.function(function{specs}, jit_compile=True)",
        "def eagerly(function):\n    return function",
    ),
    "jax": (
        "def with_xla(function):\n    return jax.jit(function)",
        "def eagerly(function):\n    return jax.disable_jit()(function)",
        "def traced(function):\n    return lambda *arrays: tf.function(function{specs})(*arrays)",
    ),
}
_BACKENDS = {"tf": '"tensorflow"', "jax": '"jax"'}


@dataclass(frozen=True)
class ModelScript:
    script: Script
    folder: Path
    """The folder that holds the model's files for the script, until they are moved beside it."""
    error: str | None
    element: Element | None

    def is_shown_by(self, run: ScriptRun, result: Result) -> bool:
        if result.outcome in DEATHS:
            return run.shows(result)
        if run.error != self.error or ("run(eagerly)" in run.stderr and self.error != "AssertionError"):
            return False
        if not self.element:
            return True
        # The script's two runs may differ for another reason, such as different dropout masks, so check the value too.
        printed = re.search(r"^compiled: (.*)", run.stdout, re.MULTILINE)
        got, due, right = map(parsed, (printed[1] if printed else "", self.element.compiled, self.element.right))
        if str(got) == str(due) or isinstance(got, str) or isinstance(due, str):
            return str(got) == str(due)
        return bool(abs(got - due) <= abs(due - right) / 2 or (right != right and got == got))


@dataclass(frozen=True)
class Failure:
    result: Result
    reproducers: Sequence[Reproducer] = ()
    """The first wrong piece (a short part of the model), and then, for a small model, its whole program."""
    script: ModelScript | str = ""
    """The script that makes the whole call, or the reason why there is none."""


@dataclass
class Watcher:
    """Keeps the failing trial of a cell. Call `see` from the `examine` function that is given to `checks.run`."""

    _seen: list[tuple[Trial, Run | Uncompiled, checks.Judgement]] = field(default_factory=list)

    def see(self, trial: Trial, run: Run | Uncompiled, judgement: checks.Judgement) -> None:
        """Keep the latest trial, since judging stops at the first failure.

        The exception is a wrong derivative. It is recorded as a gap, which fails the cell only later, so a trial with
        such a gap is not replaced.
        """
        if not (self._seen and any(gap.effect is Effect.FAILS for gap in self._seen[0][2].result.gaps)):
            self._seen[:] = [(trial, run, judgement)]

    def failure(self, result: Result, loading: Callable[[], Loading], folder: Path, absltest: bool) -> Failure:
        """Return the failure with its reproducers and its script. `loading` may leave files in `folder`."""
        if result.ok or not self._seen:
            return Failure(result, script="no call of it was judged")
        ((trial, run, judgement),) = self._seen
        with checks.checking():
            reproducers = [] if result.blame in USER_BLAMES else list(_reproducers(trial, judgement))
            return Failure(result, reproducers, script_of(trial, run, result, loading, folder, absltest))


def _reproducers(trial: Trial, judgement: checks.Judgement) -> Iterator[Reproducer]:
    with suppress(Unimportable, NotApplicable):
        if failed := judgement.compared.failed:
            yield from Reproducer.of_a_piece(trial, piece.with_places(trial, failed.piece), failed.piece.arrays)
        values = sum(array.size for array in (*trial.arguments.arrays, *trial.function.traced_state))
        if values <= _MOST_VALUES and trial.subject.trace.outline.work <= _MOST_WORK:
            yield from Reproducer.imported(trial)


def script_of(
    trial: Trial,
    run: Run | Uncompiled | None,
    result: Result,
    loading: Callable[[], Loading],
    folder: Path,
    absltest: bool,
) -> ModelScript | str:
    """Return the script that makes the trial's whole call, or else why there is none."""
    framework = trial.cell.framework
    frameworks = ["tf", framework] if result.blame is Blame.PORT and trial.original else [framework]
    writer = Writer(backends.dialect(framework), may_save=True)
    try:
        caller = Caller(trial, loading(), writer, frameworks)
        ending = endings.of(caller, result, run)
        functions = [caller.prepared, *[block("def run(wrap)", ending.returned)] * bool(ending.returned)]
        used = "\n".join(ending.lines)
        wrappers = (each.format(specs=_signature(caller)) for each in _WRAPPERS[framework])
        functions = ["\n".join(caller.constants), *(f for f in wrappers if f[4:].partition("(")[0] in used), *functions]
    except Unwritable as reason:
        return str(reason)
    title = issue.title_of(trial.cell.case.name, trial.cell, result)
    heading = _heading(caller, "\n".join([*functions, used]))
    # absltest would mistake the argument that names the other backend for the name of a test.
    text = scripts.assembled(title, heading, functions, ending.lines, absltest and len(frameworks) == 1)
    return ModelScript(Script(text, (), writer.literals.files), folder, ending.error, ending.element)


def _signature(caller: Caller) -> str:
    """Return the text of `tf.function`'s input signature, or "" if the script needs none.

    The signature leaves the model's unknown sizes unknown. It is needed where that trace is the one that failed, and
    where TensorFlow's graph is the original that JAX is compared with.
    """
    trial, axes = caller.trial, caller.loading.open_axes
    is_open = (trial.variation and trial.variation.function) or len(caller.frameworks) > 1
    if not (is_open and any(axes)) or caller.loading.is_training:
        return ""
    shapes = (
        [None if at in unknown else n for at, n in enumerate(x.shape)]
        for x, unknown in zip(caller.inputs, axes, strict=True)
    )
    names = ("string" if dtype.kind in "OSU" else dtype.name for dtype in (x.dtype for x in caller.inputs))
    specs = ", ".join(f"tf.TensorSpec({shape}, {name!r})" for shape, name in zip(shapes, names, strict=True))
    rest = ", *map(tf.TensorSpec.from_tensor, arrays[len(INPUTS) :])" * (caller.loading.weights is not None)
    return f", [{specs}{rest}]"


def _heading(caller: Caller, body: str) -> str:
    frameworks, cell = caller.frameworks, caller.trial.cell
    backend = 'sys.argv[1] if sys.argv[1:] else "jax"' if len(frameworks) > 1 else _BACKENDS[cell.framework]
    # A function that uses Keras needs its backend too.
    setting = f'os.environ["KERAS_BACKEND"] = {backend}'
    standard = [f"import {name}" for name in ("base64", "json", "os", "pickle", "random", "subprocess", "sys", "zlib")]
    standard = [line for line in standard if re.search(rf"\b{line[7:]}\.\w", f"{setting} {body}")]
    standard += ["from importlib import import_module"] * ("import_module(" in body)
    standard += ["from pathlib import Path"] * ("Path(" in body)
    dialects = [backends.dialect(name) for name in frameworks]
    others = sorted([*(d.imports for d in dialects), "import numpy as np", *["import keras"] * caller.loading.is_keras])
    devices = [dialect.only_the_cpu for dialect in dialects if cell.device == "cpu"]
    wide = [dialect.wide for dialect in dialects if caller.trial.function.call.needs_64_bits]
    groups = standard, [setting], others, [*devices, *filter(None, wide)]
    return "\n\n".join("\n".join(group) for group in groups if group)
