"""One pool for a file's tests, since importing the frameworks is most of what an explanation costs."""

import pytest
from forked_scripts import run_script
from specimens import judged, kept, programs

from jitconform.diagnosis import cause as causes
from jitconform.diagnosis import explanation
from jitconform.diagnosis.confirmation import ScriptRun
from jitconform.model.result import Result
from jitconform.worker.pool import WorkerPool, ending


@pytest.fixture(scope="session")
def pool():
    with WorkerPool(["tf", "jax"]) as made:
        yield made


@pytest.fixture
def run(pool):
    """Runs a script in a fresh worker, in place of a fresh interpreter."""

    def forked(script, timeout=None, flags=""):
        trace = pool.once(run_script, script, flags=flags)
        if isinstance(trace, Result):
            return ScriptRun(next(-number for number in range(1, 32) if ending(-number) == trace.error))
        return trace

    return forked


@pytest.fixture
def explained(pool, run, tmp_path, monkeypatch):
    """Explains the cell that `locate(*arguments)` makes in a worker. Seeking a cause takes seconds, so ask for it."""
    monkeypatch.setattr(ScriptRun, "of", run)

    def explain(locate, *arguments, cause=False, **request):
        if not cause:
            monkeypatch.setattr(causes, "find", lambda _, __, result: causes.Cause(blame=result.blame))
        imported, whole = (pool.once(each, locate, *arguments) for each in (programs, kept))
        reproducers = [*([] if isinstance(imported, Result) else imported), *(whole or [])]
        result = pool.once(judged, locate, *arguments)
        explanation.require_failure(result)
        options = explanation.ExplainOptions(tmp_path, **request)
        print(found := explanation.explain(pool, reproducers, result, options, is_native=whole is not None))
        return found

    return explain
