"""One laboratory for a file's tests, since importing the frameworks is most of what an explanation costs."""

import pytest
from forked_scripts import run_script
from specimens import judged, written

from jitconform.diagnosis import cause as causes
from jitconform.diagnosis import explanation
from jitconform.diagnosis.confirmation import Trace
from jitconform.diagnosis.runners import Laboratory, ending
from jitconform.model.result import Result


@pytest.fixture(scope="session")
def laboratory():
    with Laboratory(["tf", "jax"]) as made:
        yield made


@pytest.fixture
def run(laboratory):
    """Runs a script in a fresh runner, in place of a fresh interpreter."""

    def forked(script, timeout=None, flags=""):
        trace = laboratory.once(run_script, script, flags=flags)
        if isinstance(trace, Result):
            return Trace(next(-number for number in range(1, 32) if ending(-number) == trace.error))
        return trace

    return forked


@pytest.fixture
def explained(laboratory, run, tmp_path, monkeypatch):
    """Explains the cell that `locate(*arguments)` makes in a runner. Seeking a cause takes seconds, so ask for it."""
    monkeypatch.setattr(Trace, "of", run)

    def explain(locate, *arguments, cause=False, **request):
        if not cause:
            monkeypatch.setattr(causes, "find", lambda _, __, result: causes.Cause(blame=result.blame))
        specimens = laboratory.once(written, locate, *arguments)
        result = laboratory.once(judged, locate, *arguments)
        explanation.require_failure(result)
        found = explanation.explain(laboratory, specimens, result, explanation.Request(tmp_path, **request))
        print(found, (found.folder / "issue.md").read_text(), sep="\n")
        return found

    return explain
