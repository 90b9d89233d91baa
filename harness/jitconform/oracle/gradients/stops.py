"""Working out which calls of `stop_gradient` a derivative honours.

A solver stops the gradient of its factors or of its iterations, and then attaches the true derivative with a custom
rule. A trace does not tell such a call from one that is meant to change the gradient, so both are tried.
"""

from collections.abc import Hashable

import numpy as np

from jitconform.oracle.gradients.differences import USUAL_STEP, Differences, Part


def choose(here: Differences, part: Part) -> None:
    """Choose the source lines whose `stop_gradient` to ignore, so that the differences best match the derivative."""
    lines = _lines(here)
    if not lines:
        return
    every = frozenset(lines)
    tried = {each: _apart(here, part, each) for each in dict.fromkeys((here.stops.ignored, frozenset(), every))}
    others = dict.fromkeys(each for line in lines for each in (frozenset([line]), every - {line}))
    for ignored in [each for each in others if each not in tried][: 6 if here.is_large else 30]:
        if not 1 < min(tried.values()) < max(tried.values()) - 1:
            break  # One choice agrees, or no choice makes a difference.
        tried[ignored] = _apart(here, part, ignored)
    here.stops.ignored = min(tried, key=lambda each: round(min(tried[each], 1e300)))


def are_honoured(here: Differences) -> bool:
    """Return whether the derivative would differ if the function had no calls of `stop_gradient`."""
    lines = _lines(here)
    return bool(lines) and _apart(here, here.whole, frozenset(lines)) > 1


def _lines(here: Differences) -> list[Hashable]:
    here.stops.lines = {site: here.pair.line_of(site) for site in here.stops.lines}
    return list(dict.fromkeys(here.stops.lines.values()))


def _apart(here: Differences, part: Part, ignored: frozenset[Hashable]) -> float:
    """Return how far the differences are from the derivative if these lines are ignored, in units of the tolerance."""
    tangents, here.stops.ignored = here.tangents(part), ignored
    claimed, size = here.claimed(tangents)
    distance = np.abs(here.central(tangents, USUAL_STEP) - claimed) / (here.allowed(size) + 1e-300)
    return float(np.nan_to_num(distance[np.isfinite(claimed)], nan=np.inf).max(initial=0))
