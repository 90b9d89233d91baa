"""The advice for someone who checks a model, and so has none of the options of `jc.check`."""

from dataclasses import replace

from jitconform.model.gaps import Caveat, Gap, Note
from jitconform.model.result import Result
from jitconform.oracle.rules import RANDOM_STREAMS

_OTHER_DATA = "try real data with {inputs}, or give the model a wider dtype"
_ADVICE: dict[str, str] = {
    Caveat.COARSE: _OTHER_DATA,
    Caveat.LITTLE_JUDGED: _OTHER_DATA,
    Caveat.GRADIENT_UNCHECKED: "that does not matter to a model that only serves",
    Caveat.GRADIENT_OUTSIDE: "`fit` takes the gradient inside the compiled call, so it is not affected",
    Caveat.NO_INDEPENDENT_TRUTH: "a bug that the eager call has too would go unnoticed",
    Caveat.IGNORES_INPUT: "check a trained model, or try real data with {inputs}",
    Caveat.STATE_UNCHECKED: "keep that state in a variable, and it will be judged",
    Note.SUBSTITUTED_RUN: "",
}
"""These replace the advice for `jc.check`, which names keyword arguments and changes to the function."""
_WITHOUT_NOISE = "to judge them, check a copy of the model with its random layers off, as with a dropout rate of 0"
_OF_A_KEY_BIAS = "that is usual in attention, where the gradient of a key's bias is zero but for rounding"


def with_advice_for_a_model(result: Result, inputs: str) -> Result:
    """Return the result with advice that applies to a model. `inputs` is the option that gives it other data."""

    def advice(gap: Gap) -> str:
        if gap.name == Caveat.LITTLE_JUDGED and RANDOM_STREAMS.name in result.rules:
            return _WITHOUT_NOISE
        if gap.name == Caveat.COARSE and gap.what and all(map(_is_gradient_of_a_key_bias, gap.what)):
            return _OF_A_KEY_BIAS
        if gap.name in _ADVICE:
            return _ADVICE[gap.name].format(inputs=inputs)
        return gap.advice.replace("timeout= or ", "")

    return replace(result, gaps=tuple(replace(gap, advice=advice(gap)) for gap in result.gaps))


def _is_gradient_of_a_key_bias(path: str) -> bool:
    """Go by the name that Keras's attention layers give the variable. Softmax removes what that bias adds."""
    return path.startswith("gradient for") and "/key/bias'" in path
