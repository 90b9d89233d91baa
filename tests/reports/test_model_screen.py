"""The screen that `jitconform check` ends on, for made-up results."""

from jitconform.model.faults import Blame
from jitconform.model.result import Outcome, Result
from jitconform.reports.environment import Environment
from jitconform.reports.model_verdict import CheckedModel
from jitconform.reports.results_file import RunRecord


def screen_of(outcome, **fields):
    labels = {"case": "inference", "check": "gradients", "framework": "tf", "device": "cpu"}
    result = Result(outcome, id="m::inference[gradients-tf-cpu]", variations=("zeros",), **labels, **fields)
    return "\n".join(CheckedModel("m.keras", (), (), ()).screen(RunRecord(Environment(), (result,)), ()))


def test_a_check_that_fails_for_its_rule_has_passed_on_no_call():
    assert "Also passed on: zeros" in screen_of(Outcome.CONFORMS)
    assert "passed on" not in screen_of(Outcome.DIVERGES, message="wrong", blame=Blame.RULE)
