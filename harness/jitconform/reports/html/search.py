"""Map the names that TensorFlow and JAX give their ops to the catalogue's names, for the page's search."""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from jitconform.model.installed import FRAMEWORKS
from jitconform.model.wording import SPELLINGS
from jitconform.ops import CATALOGUE
from jitconform.ops.op import Call

_COMPUTED_NAMES = {
    **{f"cum{op}": [f"cumulative_{op}"] for op in ("max", "min", "logsumexp")},
    **{f"tensor_scatter_nd_{op}": [f"index_{op}"] for op in ("update", "add", "max", "min")},
    **{f"unsorted_segment_{op}": [f"segment_{op}"] for op in ("sum", "prod", "max", "min")},
    **{f"{op}{rank}d": [f"{op}n"] for op in ("fft", "ifft", "rfft", "irfft") for rank in (2, 3)},
}
"""The catalogue builds these names at run time, so its source does not contain them."""
_OTHER_NAMES = {
    **{name: ["loop"] for name in ("while_loop", "fori_loop")},
    **{name: ["vectorised"] for name in ("vmap", "vectorized_map")},
    **{name: ["gradients"] for name in ("grad", "vjp", "gradienttape")},
    **{name: ["forward"] for name in ("jvp", "forwardaccumulator")},
    "switch_case": ["switch"],
    "clip_by_value": ["clamp"],
    "clip": ["clamp"],
}
"""The suites use these words for control flow, transformations and wrappers of an op."""
_HELPERS = {"shape", "constant", "fill", "ones_like"}
"""Some ops call these only to build an operand."""


def synonyms(cases: Iterable[str | None]) -> dict[str, list[str]]:
    """Return, for each word that a user may type, what the suites call it. Of `tf.math.cumsum`, `cumsum` is the key."""
    table: dict[str, list[str]] = defaultdict(list)
    for word, meanings in (*SPELLINGS.items(), *_COMPUTED_NAMES.items(), *_OTHER_NAMES.items()):
        table[word] += meanings
    for op in (CATALOGUE[case] for case in sorted(CATALOGUE.keys() & set(cases))):
        for name in (name for framework in FRAMEWORKS for name in _called(getattr(op, framework))):
            table[name].append(op.name)
    return {word: list(dict.fromkeys(meanings)) for word, meanings in table.items() if set(meanings) != {word}}


@cache
def _called(call: Call | None) -> list[str]:
    return [last for name in _dotted_names(call) if (last := name.rpartition(".")[2].lower()) not in _HELPERS]


def _dotted_names(call: Call | None) -> Iterator[str]:
    """Yield the framework's functions that an op calls. Reading the source spares loading the framework."""
    if isinstance(call, str):
        yield call
    elif inspect.isfunction(call):
        yield from re.findall(r"\b(?:tf|jax)\.([\w.]+)\(", inspect.getsource(call))
        enclosed = inspect.getclosurevars(call).nonlocals.values()
        yield from (name for name in enclosed if isinstance(name, str) and "." in name)
