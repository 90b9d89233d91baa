"""Results and runs that no compiler made."""

from dataclasses import replace

from jitconform.model.faults import Accuracy, Element, Fault, Kind
from jitconform.model.findings import Blocker, Difference
from jitconform.model.gaps import Effect, Gap
from jitconform.model.place import Place
from jitconform.model.policy import Policy
from jitconform.model.result import Outcome, Result
from jitconform.model.run import Phase
from jitconform.reports.environment import Environment, KnownFault
from jitconform.reports.results_file import RunRecord

ENVIRONMENT = Environment(
    versions={"tensorflow": "2.22.0", "jax": "0.10.2", "numpy": "2.4.6"},
    devices=("cpu",),
    ledger=(KnownFault("loses-nan", "It compares and selects.", "https://example.org/issues/1"),),
)
MARKUP = "</script><img src=x onerror=alert(1)> <b>*a* _b_ `c` [d](e) | ~~f~~ &amp; $g$ \\ www.example.org \x1b[2J"
"""Text that a page, a table or a terminal could take for its own."""


def cell(case="exp", framework="jax", dtype="float32", outcome="conforms", *, variant=None, **fields):
    """A catalogue op's, unless `fields` say otherwise."""
    fields = {"suite": "ops", "check": "values", "device": "cpu", "family": "transcendental", "built_in": True} | fields
    name = f"{case}[{'-'.join(filter(None, (fields['check'], framework, fields['device'], dtype, variant)))}]"
    digests = {"input_digest": "inputs", "output_digest": "outputs"}
    identity = {"id": f"{fields['suite']}::{name}", "nodeid": f"test_{fields['suite']}.py::{name}"}
    return Result(
        Outcome(outcome),
        case=case,
        framework=framework,
        dtype=dtype,
        tested_dtype=dtype,
        variant=variant,
        **identity | digests | fields,
    )


def element(compiled, right, x="0.5", index=0):
    return Element("result", (index,), (f"x = {x}",), compiled, right, None)


def wrong(*identity, kind="nan-dropped", **fields):
    fault = {"faults": (Fault(Kind(kind)),), "worst": element("2.0", "nan"), "elements": 8, "output_digest": "wrong"}
    return replace(cell(*identity, **fault | fields), outcome=Outcome.DIVERGES)


def raising(*identity, outcome="unsupported", error="TypeError", phase="compile", message="no kernel", **fields):
    raised = cell(*identity, error=error, phase=Phase(phase), message=message, output_digest=None, **fields)
    return replace(raised, outcome=Outcome(outcome))


def off_by(ulp, *identity, mean=None, budget=8.0, profile=(), **fields):
    accuracy = Accuracy(ulp, ulp / 4 if mean is None else mean, budget, element("1.0", "1.0"), profile)
    return cell(*identity, **{"accuracy": accuracy, "output_digest": f"off by {ulp}"} | fields)


def located(file):
    place = Place(file, 7, "encoder/block_3", caller=f"{file}:9")
    difference = Difference("mul", "it is twice the original's", place, "Mul", place)
    return wrong(blockers=(Blocker("Lu", "no kernel", "float32", place),), first_difference=difference)


def with_caveat(result, name="coarse", message="result is judged to 1e-2 only; use float32"):
    return Policy().applied_to(result.with_gaps(Gap(name, Effect.CAVEAT, message)))


def strictly(result, *allow):
    return Policy(strict=True, allow=allow).applied_to(result)


def run(*results, errors=(), **environment):
    status = int(bool(errors) or any(result.fails_the_run for result in results))
    return RunRecord(replace(ENVIRONMENT, **environment), results, status, errors)
