"""Turning a failing cell into a folder with a reproduction script and a bug report."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from jitconform.backends import variables
from jitconform.diagnosis import cause as causes
from jitconform.diagnosis import issue, locating
from jitconform.diagnosis.cause import Cause
from jitconform.diagnosis.confirmation import ScriptRun
from jitconform.diagnosis.edits import programs
from jitconform.diagnosis.models import pickling
from jitconform.diagnosis.models.failure import ModelScript
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.diagnosis.scripts import script as scripts
from jitconform.diagnosis.scripts.script import Script
from jitconform.diagnosis.scripts.writer import Unwritable
from jitconform.diagnosis.shrinking import Shrinker
from jitconform.diagnosis.symptom import Symptom
from jitconform.diagnosis.whole import OpaqueCase
from jitconform.ledger.ledger import Ledger
from jitconform.model.case import Cell, NativeCase
from jitconform.model.errors import InputError
from jitconform.model.faults import USER_BLAMES, Kind
from jitconform.model.place import Place
from jitconform.model.result import FAILURES, Outcome, Result
from jitconform.model.run import Phase
from jitconform.model.wording import counted, describe
from jitconform.program.program import Form
from jitconform.worker.pool import Worker, WorkerPool

_SHOWN_LINES = 40


@dataclass(frozen=True)
class ExplainOptions:
    output: Path
    absltest: bool = False
    seconds: float = 300
    """The time limit for shrinking."""
    ledger: Ledger = field(default_factory=Ledger)
    progress: Callable[[str], object] = lambda _: None


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` found. Printing it shows everything; only `folder`, `cure` and `confirmed` are public."""

    folder: Path
    confirmed: bool
    """True if the script was run, and failed as the cell does."""
    cause: Cause
    result: Result
    """The result of the shrunk case."""
    script: Script | None
    shrinking: str
    places: tuple[Place, ...] = ()
    """The source locations, in the user's function, of the ops that remain after shrinking."""

    @property
    def cure(self) -> str | None:
        """The `XLA_FLAGS` under which the failure is gone, if there are any."""
        return self.cause.cure

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield f"{self.shrinking}\n{describe(self.result)}\n\nCause: {self.cause}."
        if self.places:
            yield f"The ops that it needs are at {'; '.join(map(str, self.places))}."
        if self.script is None:
            return
        for label, text in (*self.cause.modules.items(), ("", self.script.text)):
            if text.count("\n") < _SHOWN_LINES and (label or not self.script.imports):
                yield f"\n{f'HLO {label}' if label else 'The script'}:\n" + re.sub(r"(?m)^(?=.)", "    ", text.strip())
        ran = "ran and fails in the same way" if self.confirmed else "does NOT fail in the same way: see its log"
        alone = f"It imports {', '.join(self.script.imports)}." if self.script.imports else "It stands alone."
        yield f"\nThe script {ran}. {alone}"
        yield f"Wrote {', '.join(sorted(file.name for file in self.folder.iterdir()))} in {self.folder}."


def explain_here(cell: Cell, result: Result, request: ExplainOptions) -> Explanation:
    """Explain the failure of a cell that already exists in this process, such as one that `check` made."""
    require_failure(result)
    require_writable(request.output)
    if pickling.is_a_keras_model(cell):
        with WorkerPool(cell.frameworks, environment=pickling.environment(cell)) as pool:
            (folder := pool.path()).mkdir()
            failure = pickling.failure(cell, result, folder, request.absltest)
            return explain(pool, failure.reproducers, result, request, is_native=True, whole=failure.script)
    seeded = replace(cell, case=replace(cell.case, seed=cell.case.seed or 0))
    is_native, reproducers = isinstance(cell.case, NativeCase), list(Reproducer.each(cell, 0))
    if is_native and (whole := OpaqueCase.pickled(seeded)):
        reproducers.append(Reproducer.kept(cell, whole))
    with WorkerPool(cell.frameworks, environment=variables.for_worker([cell.runs_on])) as pool:
        return explain(pool, reproducers, result, request, is_native=is_native)


def require_failure(result: Result) -> None:
    if result.outcome not in FAILURES:
        raise InputError(f"there is no fault of a framework to explain: {describe(result)}")
    if any(fault.kind is Kind.NOT_COMPILED for fault in result.faults):
        raise InputError(f"the function was never compiled, so there is no fault of XLA to explain: {describe(result)}")


def explain(
    pool: WorkerPool,
    reproducers: Sequence[Reproducer],
    result: Result,
    request: ExplainOptions,
    *,
    is_native: bool,
    whole: ModelScript | str = "",
) -> Explanation:
    """Shrink the failure, look for its cause, and write and run its script.

    Args:
        reproducers: Forms of the failing cell that can be sent to a worker. The first that fails alike is shrunk.
        whole: A model's script, to write if no reproducer shows the failure, or the reason why it has none.
    """
    folder = _new_folder(request.output, result.id or "cell")
    is_users_fault = is_native and (result.blame in USER_BLAMES or result.phase is Phase.TRACE)
    try:
        request.progress("shrinking")
        with Worker(pool) as worker:
            try:
                shrinker = _shrinker(
                    worker, [r for r in reproducers if r.whole or not is_users_fault], result, request.ledger
                )
            except InputError as reason:
                if not is_native:
                    raise
                if isinstance(whole, ModelScript):
                    return _of_a_whole_model(whole, result, folder, request, pool.timeout)
                why = f"No script: {whole or reason}."
                explanation = Explanation(
                    folder, False, Cause.without_a_search(result, is_open=bool(whole)), result, None, why
                )
                (folder / "explanation.txt").write_text(f"{explanation}\n", "utf-8")
                return explanation
            before = shrinker.reproducer
            # A script makes only one call, so a case with many is reduced to one however short the time limit is.
            if before.presentation and before.presentation.piece is not None:
                shrinker.run([programs.plainer_calls], attempts=1)
            shrinker.run(seconds=request.seconds)
            reproducer, result = shrinker.reproducer, result if before.whole else shrinker.result
            if result.worst and reproducer.program and not result.built_in:
                result = replace(
                    result, explained_by=worker.call(Reproducer.judge, reproducer, locating.examine).explained_by
                )
        request.progress("looking for the cause")
        cause = causes.find(pool, reproducer, result)
        request.progress("running the script")
        script, trace = _written_and_run(pool, reproducer, result, cause, folder, request.absltest)
        if not is_users_fault:
            (folder / "issue.md").write_text(issue.markdown(reproducer, result, cause, script, trace.log), "utf-8")
        for label, text in cause.modules.items():
            (folder / f"{label.split()[0] if len(cause.modules) > 1 else 'optimised'}.hlo").write_text(f"{text}\n")
    finally:
        with suppress(OSError):
            folder.rmdir()
    # The remaining ops are all at fault only if the program has shrunk as far as it can.
    is_least = reproducer.program and (not shrinker.exhausted or len(reproducer.program.ops) <= 2)
    steps = reproducer.program.all_steps if reproducer.program and is_least else []
    places = tuple(dict.fromkeys(step.place for step in steps if step.place and step.op is not Form.CONSTANT))
    shrinking = (
        "The fault is in the function itself, so no upstream report is drafted:"
        if is_users_fault
        else _progress(before, shrinker)
    )
    return Explanation(
        folder, trace.shows(result, is_whole=bool(reproducer.whole)), cause, result, script, shrinking, places
    )


def _written_and_run(
    pool: WorkerPool, reproducer: Reproducer, result: Result, cause: Cause, folder: Path, absltest: bool
) -> tuple[Script, ScriptRun]:
    title = issue.title(reproducer, result) + (f"\nIt passes with XLA_FLAGS={cause.cure}" if cause.cure else "")
    script = pool.once(_script, reproducer, result, title, absltest)
    if isinstance(script, Result):
        raise InputError(f"no script could be written: {script.message}. The cause: {cause}")
    return script, ScriptRun.of(_saved(script, folder), pool.timeout)


def _of_a_whole_model(
    whole: ModelScript, result: Result, folder: Path, request: ExplainOptions, timeout: float
) -> Explanation:
    for file in whole.folder.iterdir():
        shutil.move(file, folder)
    request.progress("running the script")
    run = ScriptRun.of(_saved(whole.script, folder), timeout)
    (folder / "reproduce.log").write_text(f"{run.log}\n", "utf-8")
    words = "No smaller program shows the failure, so the script loads the model and makes the same call:"
    is_open = result.outcome is not Outcome.UNSUPPORTED
    cause, script = Cause.without_a_search(result, is_open=is_open), replace(whole.script, imports=("your model",))
    return Explanation(folder, whole.is_shown_by(run, result), cause, result, script, words)


def _saved(script: Script, folder: Path) -> Path:
    return script.saved_as(folder / ("reproduce_test.py" if "absltest.main()" in script.text else "reproduce.py"))


def require_writable(folder: Path) -> None:
    """Raise `InputError` if `folder` cannot be written. This is checked first, so that no work is lost."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"cannot write in {folder}: {nearest} is not a folder that can be written to")


def _new_folder(parent: Path, name: str) -> Path:
    """Create and return a new folder. An existing one is never reused, since a report in it may have been edited."""
    stem = re.sub(r"[^\w.]+", "-", name.rpartition("::")[2]).strip("-.")[:150]
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for n in count(1):
            with suppress(FileExistsError):
                (folder := parent / (stem if n == 1 else f"{stem}-{n}")).mkdir()
                break
    except OSError as error:
        raise InputError(f"cannot write in {parent}: {error.strerror}") from None
    return folder


def _shrinker(worker: Worker, reproducers: Sequence[Reproducer], result: Result, ledger: Ledger) -> Shrinker:
    def judge(reproducer: Reproducer) -> Result:
        judged = reproducer.cell.labelled(worker.call(_judged, reproducer))
        return replace(judged, id=result.id, suite=result.suite, dtype=result.dtype, built_in=result.built_in)

    # If the ledger does not cover the whole failure, explain the part that it does not cover.
    is_new = not ledger.cover(result)
    failure = Symptom.of(result, ledger.unexplained(result) if is_new else ())
    why = "the case does not pickle, and its program does not show the failure"
    for reproducer in reproducers:
        if failure.recurs_in(again := judge(reproducer)):
            return Shrinker(reproducer, again, failure, judge, lambda after: is_new and bool(ledger.cover(after)))
        why = f"the failure does not recur in a fresh process, where {describe(again)}"
    raise InputError(why)


def _judged(reproducer: Reproducer) -> Result:
    try:
        return reproducer.judge()
    except Exception as error:  # A pickle may fail to load, and a framework may reject a trace's steps as calls.
        return Result(Outcome.ERROR, f"{type(error).__name__}: {error}")


def _script(reproducer: Reproducer, result: Result, title: str, absltest: bool) -> Script | Result:
    try:
        return scripts.write(reproducer, result, title, absltest)
    except Unwritable as reason:
        return replace(result, message=str(reason))


def _progress(before: Reproducer, shrinker: Shrinker) -> str:
    def size(reproducer: Reproducer) -> str:
        values = sum(array.size for array in reproducer.arrays.values())
        counts = [(len(reproducer.program.ops), "op")] if reproducer.program else []
        return " and ".join(counted(n, noun) for n, noun in (*counts, (values, "value")))

    if before.whole:
        return "Its program, written in public calls, does not show the failure, so the case could not be shrunk:"
    limit = ", when its limit stopped it" if shrinker.exhausted else ""
    return f"Shrunk from {size(before)} to {size(shrinker.reproducer)} in {counted(shrinker.attempts, 'run')}{limit}:"
