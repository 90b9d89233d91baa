"""The programs that are worth mutating: for each rewrite that XLA has made, a short one that set it off."""

from collections import Counter
from collections.abc import Iterable, Sequence
from threading import Lock

import numpy as np

from jitconform.diagnosis.hunt.steered import recipes
from jitconform.diagnosis.hunt.steered.batches import Screened
from jitconform.diagnosis.hunt.steered.chains import Chain
from jitconform.diagnosis.hunt.steered.recipes import Recipe
from jitconform.diagnosis.hunt.steered.rewrites import Rewrite
from jitconform.diagnosis.hunt.steered.variants import VARIANTS, Variant
from jitconform.diagnosis.hunt.values import Dice

_FRESH = 0.5
"""The share of a batch that is drawn anew, and not mutated."""
_FROM_CHAINS = 0.7
"""The share of the new programs that start from a chain of moves."""


class Corpus:
    """The source of a hunt's exact programs. It is safe to use from several threads."""

    def __init__(self, seed: int, chains: Sequence[Chain] = ()) -> None:
        self._chains = chains
        self._dice, self._lock = Dice(np.random.default_rng(seed), ordinary=True), Lock()
        self._shortest: dict[Rewrite, Recipe] = {}
        self._uses = Counter[Rewrite]()
        """How many programs have set each rewrite off, and how many were mutated for its sake."""

    @property
    def rewrites(self) -> list[Rewrite]:
        with self._lock:
            return list(self._shortest)

    def note(self, screened: Iterable[Screened]) -> None:
        """Keep the shortest program for each rewrite. One that fails is left out, as its mutations would fail too."""
        with self._lock:
            for each in (each for each in screened if each.is_right):
                self._uses.update(each.rewrites)
                for rewrite in sorted(each.rewrites):
                    self._shortest[rewrite] = min(each.recipe, self._shortest.get(rewrite, each.recipe), key=len)

    def batch(self, size: int, variant: Variant = VARIANTS[0]) -> list[Recipe]:
        """Return programs to try. They are of one variant, since they are compiled together."""
        with self._lock:
            return [recipes.as_variant(recipe, variant) for recipe in self._drawn(size)]

    def _drawn(self, size: int) -> list[Recipe]:
        """Return new programs, and mutations of those that set off the rarest rewrites."""
        dice, rewrites = self._dice, list(self._shortest)
        if not rewrites:
            return [self._new() for _ in range(size)]
        # A pass that has a rewrite for every pair of ops must not crowd out one that has few.
        in_pass = Counter(rewrite.by for rewrite in rewrites)
        weights = np.array([1 / (self._uses[each] * in_pass[each.by] ** 0.5) for each in rewrites])
        count = round(size * (1 - _FRESH))
        chosen = [rewrites[at] for at in dice.rng.choice(len(rewrites), count, p=weights / weights.sum())]
        self._uses.update(chosen)
        mutated = [recipes.mutated(self._shortest[each], self._shortest[dice.pick(rewrites)], dice) for each in chosen]
        return mutated + [self._new() for _ in range(size - count)]

    def _new(self) -> Recipe:
        if self._chains and self._dice.chance(_FROM_CHAINS):
            return recipes.around(self._dice.pick(self._chains), self._dice)
        return recipes.drawn(self._dice)
