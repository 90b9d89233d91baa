"""The programs that are worth mutating: for each rewrite that XLA has made, a short one that set it off."""

from collections import Counter
from collections.abc import Iterable
from threading import Lock

import numpy as np

from jitconform.diagnosis.hunt.steered import recipes
from jitconform.diagnosis.hunt.steered.batches import Screened
from jitconform.diagnosis.hunt.steered.recipes import Recipe
from jitconform.diagnosis.hunt.steered.rewrites import Rewrite
from jitconform.diagnosis.hunt.values import Dice

_FRESH = 0.25
"""The share of a batch that is drawn anew, and not mutated."""


class Corpus:
    """Threads may share it."""

    def __init__(self, seed: int) -> None:
        self._dice, self._lock = Dice(np.random.default_rng(seed), ordinary=True), Lock()
        self._shortest: dict[Rewrite, Recipe] = {}
        self._uses = Counter[Rewrite]()
        """How many programs have set each rewrite off, and how many were mutated for its sake."""

    @property
    def rewrites(self) -> list[Rewrite]:
        with self._lock:
            return list(self._shortest)

    def note(self, screened: Iterable[Screened]) -> None:
        """A program that fails is not kept, since its mutations would find the same fault again."""
        with self._lock:
            for each in (each for each in screened if each.is_right):
                self._uses.update(each.rewrites)
                for rewrite in sorted(each.rewrites):
                    self._shortest[rewrite] = min(each.recipe, self._shortest.get(rewrite, each.recipe), key=len)

    def batch(self, size: int) -> list[Recipe]:
        """Return programs to try. Most are mutations of those that set off the rarest rewrites."""
        with self._lock:
            dice, rewrites = self._dice, list(self._shortest)
            if not rewrites:
                return [recipes.drawn(dice) for _ in range(size)]
            # A pass that has a rewrite for every pair of ops must not crowd out one that has few.
            in_pass = Counter(rewrite.by for rewrite in rewrites)
            weights = np.array([1 / (self._uses[each] * in_pass[each.by] ** 0.5) for each in rewrites])
            count = round(size * (1 - _FRESH))
            chosen = [rewrites[at] for at in dice.rng.choice(len(rewrites), count, p=weights / weights.sum())]
            self._uses.update(chosen)
            mutated = [
                recipes.mutated(self._shortest[each], self._shortest[dice.pick(rewrites)], dice) for each in chosen
            ]
            return mutated + [recipes.drawn(dice) for _ in range(size - count)]
