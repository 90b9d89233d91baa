"""`check` and `assert_conforms`: a case judged at once, in the caller's process."""

import os
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from jitconform import backends, checks
from jitconform.api.building import Options, build
from jitconform.backends.references import reachable
from jitconform.diagnosis import locating
from jitconform.model.calls import note_as_read, policy_of_the_run, recorded
from jitconform.model.case import Cell, Function
from jitconform.model.errors import CaseError, InputError
from jitconform.model.findings import KnownFault
from jitconform.model.policy import has_evidence
from jitconform.model.result import FAILURES, PASSES, Outcome, Result
from jitconform.model.wording import describe, visible
from jitconform.oracle.noting import Unimportable

if TYPE_CHECKING:
    from jitconform.diagnosis.explanation import Explanation


@dataclass(frozen=True, init=False, repr=False)
class Report:
    """The results of a case's cells. Printing the report explains each."""

    _results: tuple[Result, ...]
    _cells: tuple[Cell, ...] = field(compare=False)

    def __init__(self, results: tuple[Result, ...], cells: tuple[Cell, ...] = ()) -> None:
        vars(self).update(_results=results, _cells=cells)

    @property
    def results(self) -> tuple[Result, ...]:
        """One result for each cell."""
        note_as_read(self._results)
        return self._results

    @property
    def ok(self) -> bool:
        """True if every result is `ok` and at least one judged something. `bool(report)` is the same."""
        return all(result.ok for result in self.results) and has_evidence(self.results)

    def __bool__(self) -> bool:
        return self.ok

    def known_faults(self) -> list[KnownFault]:
        """Return the built-in ledger's faults for the function's ops, in these dtypes and installed versions.

        Each has a `name`, `op`, `place`, `reason`, `upstream` link and the `inputs` that trigger it, and prints as one
        line. Faults that the function's constants rule out are omitted. The function is traced again; if the trace
        cannot be imported, none are found. `check_backends` lists only faults that ordinary inputs can trigger.
        """
        faults = {(f.name, r.framework): f for r in self.results for f in (*r.explained_by, *r.faults_of_ops)}
        judged = {result.id for result in self.results if result.elements is not None}
        for cell in (cell for cell in self._cells if cell.name in judged):
            with checks.checking(), suppress(Unimportable):
                for fault in locating.known.of_ops(checks.prepare(cell, 0), at_extremes=True):
                    faults.setdefault((fault.name, cell.framework), fault)
        return list(faults.values())

    def explain(
        self, result: Result | None = None, *, output: str | os.PathLike[str] = "explained", absltest: bool = False
    ) -> "Explanation":
        """Explain one failure, by default the first, as `jitconform explain` does for a cell.

        The script and the bug report go in a new folder under `output`. Print the returned explanation.
        """
        from jitconform.diagnosis.explanation import ExplainOptions, explain_here

        result = result or next((failure for failure in self.results if failure.outcome in FAILURES), None)
        if result is None or result not in self.results:
            raise InputError("the report has no such failure to explain")
        if not (cell := next((cell for cell in self._cells if cell.name == result.id), None)):
            raise InputError(
                "the model ran in another process; call jc.check on it under that backend, and explain its report"
            )
        return explain_here(cell, result, ExplainOptions(Path(output), absltest))

    def __repr__(self) -> str:
        counts = Counter(result.outcome for result in self.results)
        totals = ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if outcome in counts)
        if with_caveats := sum(bool(result.caveats) for result in self.results):
            totals += f"; {with_caveats} with caveats"
        if disallowed := sum(bool(r.disallowed) and r.outcome in (*PASSES, Outcome.SKIPPED) for r in self.results):
            totals += f"; {disallowed} not allowed by strict"
        if all(result.ok for result in self.results) and not self.ok:
            totals += "; no verdict, since nothing was judged"
        return "\n".join([*map(describe, sorted(self.results, key=lambda result: result.ok)), totals])


class ConformanceError(AssertionError):
    """Raised by `assert_conforms`. It prints the failures, and `report` has every result."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return "\n".join(describe(result) for result in self.report.results if not result.ok) or repr(self.report)


def check(function: Function | None = None, /, **options: Unpack[Options]) -> Report:
    """Compile a function with XLA now, and check it against the same function computed by NumPy in float64.

    It runs in this process, so it does not survive a crash, and no ledger changes an outcome. It warns where it could
    not judge. Inside a pytest run, its results are also recorded under the current test.

    Args:
        function: A portable function, whose first parameter is `xp`. Give this, or else `tf`, `jax` or both.
        tf: A TensorFlow function, a `tf.function` or a Keras model.
        jax: A JAX function, jitted or not. With `tf` too, one of the two is checked as a port of the other.
        args: The inputs: arrays, generators such as `floats(4, 8)`, and any nest of them. Other values are static.
        kwargs: The same, by keyword.
        reference: A NumPy version of `tf` or `jax`, which then gives the right answer. It is called with float64.
        original: A function of the same framework as `tf` or `jax`, which is then checked as a port of it: the old code
            of a rewrite, the plain form of a kernel, or the source of an export. With both `tf` and `jax`, the name of
            the side that is right, by default "tf".
        checks: Any of "compiled", "values" and "gradients". By default all that apply. "values" also covers the
            result's structure, shapes and dtypes, and confirms that the call was compiled.
        dtypes: The generators' dtypes. By default the four float dtypes, or float32 alone with `expect`.
        frameworks: The frameworks to judge. By default all that have a function.
        devices: "cpu", "gpu" or both. By default where the function's TensorFlow variables or committed JAX arrays
            are, or else the CPU. For a case, the default is the run's devices.
        gradients: "reverse", which is the default, or "forward". For second order join two, the outermost first, as
            in "forward-reverse".
        wrt: The arguments to differentiate, by name or position. By default every float array, and the weights.
        expect: `refused(...)` or `raises(...)`, or a dict of them by framework. That check then replaces the others.
        tolerance: `tolerance(rtol=, atol=, reason=)`, in place of the budget that is worked out for each element.
        matmul: "highest" or "tf32", in place of the precision that you have set in the framework. By default yours is
            kept, which on a recent GPU means TF32. The budget is that of the precision used, and the result names it.
        seed: The generators' seed. By default 0, or for a case `--jit-seed`.
        jit_compile: Compile a `tf.function` or a SavedModel's function that does not ask for XLA itself.
        strict: Fail on any caveat that `allow` does not name.
        allow: The gaps to accept, by name, with or without `strict`. "custom-derivative" accepts a surrogate gradient.
        resolution: The relative error beyond which a pass has the caveat "coarse".
        timeout: The seconds after which a cell ends without a verdict. By default 300, or for a case nine tenths of
            `--jit-timeout`. A compile or a call that is under way is not interrupted.
        speed: Also time the call with and without XLA. No verdict depends on that.
        compile_for: GPUs, from "h100", "a100" and "t4". The function is then compiled for them, and not run.
        shard_axis: A portable function is then compiled by JAX alone, with its arguments and results split along that
            axis among all the devices. With one device it is skipped.

    Returns:
        A `Report`. It is true only for a pass, so `assert check(...)` asserts, and printing it explains each result.

    Raises:
        CaseError: The arguments are malformed.

    Example:
        >>> import jax, jitconform as jc
        >>> jc.check(jax=jax.nn.softmax, args=(jc.floats(4, 8),), dtypes="float32").ok
        True
    """
    __tracebackhide__ = True
    return _run_cells(function, options)


def assert_conforms(function: Function | None = None, /, **options: Unpack[Options]) -> Report:
    """Run `check`, and raise an `AssertionError` that explains a failure, or why there is no verdict."""
    __tracebackhide__ = True
    report = _run_cells(function, options)
    if not report.ok:
        raise ConformanceError(report)
    return report


def _run_cells(function: Function | None, options: Mapping[str, Any]) -> Report:
    __tracebackhide__ = True
    try:
        case = build(function, options)
    except CaseError as error:
        raise error.with_traceback(None) from None
    results = []
    cells = tuple(case.cells(case.devices or (_home(options),)))
    for number, cell in enumerate(cells, 1):
        with showing(f"jitconform: {number} of {len(cells)}: {cell.name}"):
            result = checks.run(cell, 0, policy_of_the_run(), examine=locating.examine)
        # Only a trace shows whether a function has a gradient. If it has none, the gradient's result is dropped, unless
        # the user chose the checks or the result has a caveat.
        has_no_gradient = cell.check == "gradients" and result.outcome is Outcome.SKIPPED and not result.input_digest
        if case.checks or result.caveats or not has_no_gradient:
            results.append(recorded(result))
    unjudged = [result for result in results if result.outcome is Outcome.INCONCLUSIVE]
    for result in unjudged or (results if all(r.ok for r in results) and not has_evidence(results) else ()):
        warnings.warn(describe(result), stacklevel=3)
    return Report(tuple(results), cells)


def _home(options: Mapping[str, Any]) -> str:
    """Return the device of TensorFlow's variables or JAX's committed arrays, or "cpu". A port takes the former."""
    framework = "tf" if "tf" in options else "jax"
    roots = {name: options[name] for name in (framework, "args", "kwargs") if name in options}
    return (framework in roots and backends.home_of(framework, reachable(roots).objects)) or "cpu"


@contextmanager
def showing(progress: str) -> Iterator[None]:
    """Show a progress line while the scope lasts, if stderr is a terminal.

    Only the main thread shows one, since several threads would draw over each other.
    """
    stream = sys.stderr
    is_terminal = hasattr(stream, "isatty") and stream.isatty() and os.environ.get("TERM") != "dumb"
    if not is_terminal or threading.current_thread() is not threading.main_thread():
        yield
        return
    # The line does not wrap, and the cursor goes back to its start, so that a framework's log writes over it.
    print(f"\x1b[?7l\x1b7{visible(progress)}\x1b8\x1b[?7h", end="", file=stream, flush=True)
    try:
        yield
    finally:
        print("\x1b[K", end="", file=stream, flush=True)
