"""What a native function should return: its NumPy twin's answer, or its own in float64."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array, Mask
from jitconform.model.run import Arrays, Perturbation
from jitconform.ops.calculus import TAIL
from jitconform.oracle.band import Band, differ
from jitconform.oracle.probes import Baseline, Evaluator, moved_by_an_ulp


@dataclass(frozen=True)
class Truth:
    baseline: Baseline
    twin: Evaluator | None
    rng: np.random.Generator

    @cached_property
    def arrays(self) -> Arrays:
        """Those of the wide run that can stand as truth: they kept their shape and stayed wide."""
        return self._wide(self.baseline.arrays)

    def flushed(self, path: str) -> Array:
        """The truth for a device that flushes subnormals."""
        return dtypes.flush(self._of_flushed_inputs.get(path, self.arrays[path]), self.baseline.result[path].dtype)

    def lost_by_one_op(self, path: str) -> Mask:
        """Elements that eager execution turns into zero, NaN or infinity only because an op is inexact.

        With the same trace, and each of its functions rounded correctly, they come out right. So neither
        widening nor a limit of the dtype accounts for them.
        """
        eager, truth = self.baseline.result[path], self.arrays[path]
        if not dtypes.is_float(eager.dtype):
            return np.zeros(eager.shape, bool)
        is_normal = (np.abs(truth) >= dtypes.tiny(eager.dtype)) & (np.abs(truth) < dtypes.largest(eager.dtype))
        lost = is_normal & ((eager == 0) | ~np.isfinite(eager))
        if not lost.any() or path not in self._ideal or self._ideal[path].shape != eager.shape:
            return np.zeros(eager.shape, bool)
        return np.asarray(
            lost & ~Band(truth, eager.dtype, 4 * dtypes.ulp(truth, eager.dtype)).rejects(self._ideal[path])
        )

    @cached_property
    def tails(self) -> dict[str, Mask]:
        """The small elements whose digits the twin keeps, also when it is run in the tested dtype."""
        inexact = {path: truth for path, truth in self.arrays.items() if dtypes.is_inexact(truth.dtype)}
        small = {path: (truth != 0) & (np.abs(truth) < TAIL) for path, truth in inexact.items()}
        if self.twin is None or not any(mask.any() for mask in small.values()):
            return {}
        for _ in range(8):
            narrow = self.twin(moved_by_an_ulp(self.baseline.arrays, self.rng, everything=True))
            for path, truth in inexact.items():
                seen = narrow[path].astype(truth.dtype) if path in narrow else np.nan
                small[path] = small[path] & (np.abs(seen - truth) < np.abs(truth) / 64)
        return small

    @cached_property
    def _ideal(self) -> Arrays:
        return self.baseline.perturbed(Perturbation(ideal=True))

    @cached_property
    def _of_flushed_inputs(self) -> Arrays:
        flushed = [dtypes.flush(array, array.dtype) for array in self.baseline.arrays]
        changed = any(differ(a, b).any() for a, b in zip(flushed, self.baseline.arrays, strict=True))
        return self._wide(flushed) if changed else self.arrays

    def _wide(self, arrays: Sequence[Array]) -> Arrays:
        widened = [dtypes.widen(array) for array in arrays]
        if self.twin:
            return self._usable(self.twin(widened))
        found = self._usable(self.baseline.eager(widened)) if any(dtypes.can_widen(a.dtype) for a in arrays) else {}
        # A Keras layer casts its input back, token ids have no wider dtype, and draws in float64 are other draws.
        narrow = [path for path, array in self.baseline.result.items() if dtypes.can_widen(array.dtype)]
        if narrow and (self.baseline.draws_random or not all(path in found for path in narrow)):
            return {**found, **self._usable(self.baseline.widened(arrays))}
        return found

    def _usable(self, wide: Arrays) -> Arrays:
        narrow = self.baseline.result
        return {
            path: array.astype(dtypes.widen(narrow[path]).dtype)
            for path, array in wide.items()
            if path in narrow and array.shape == narrow[path].shape
            if self.twin or not dtypes.is_inexact(array.dtype) or array.itemsize > narrow[path].itemsize
        }
