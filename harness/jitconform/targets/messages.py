"""The advice for someone who checks a model, and so has none of the options of `jc.check`."""

from dataclasses import replace

from jitconform.model.gaps import Caveat, Gap, Note
from jitconform.model.result import Result
from jitconform.oracle.rules import RANDOM_STREAMS

_OTHER_DATA = "try real data with --inputs, or save the model with a wider dtype"
_ADVICE: dict[str, str] = {
    Caveat.COARSE: _OTHER_DATA,
    Caveat.LITTLE_JUDGED: _OTHER_DATA,
    Caveat.GRADIENT_UNCHECKED: "that does not matter to a model that only serves",
    Caveat.GRADIENT_OUTSIDE: "`fit` takes it inside, as this check did",
    Caveat.NO_INDEPENDENT_TRUTH: "an error that eager execution shares would pass",
    Caveat.IGNORES_INPUT: "check a trained model, or try real data with --inputs",
    Caveat.STATE_UNCHECKED: "keep that state in a variable, and it will be judged",
    Note.SUBSTITUTED_RUN: "",
}
"""These replace the advice for `jc.check`, which names keyword arguments and changes to the function."""
_WITHOUT_NOISE = "to judge them, check a copy of the model with its random layers off, as with a dropout rate of 0"


def with_advice_for_the_command(result: Result) -> Result:
    def advice(gap: Gap) -> str:
        if gap.name == Caveat.LITTLE_JUDGED and RANDOM_STREAMS.name in result.rules:
            return _WITHOUT_NOISE
        return _ADVICE.get(gap.name, gap.advice).replace("timeout= or ", "")

    return replace(result, gaps=tuple(replace(gap, advice=advice(gap)) for gap in result.gaps))
