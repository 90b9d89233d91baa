"""Checking one pair under `strict=True`, and seeing that the check leaves the user's objects as they were."""

import pickle
import random
import time
import warnings
from dataclasses import dataclass

import jax
import keras
import numpy as np
import tensorflow as tf

import jitconform as jc
from jitconform.model.generators import Generator
from jitconform.model.wording import describe

from . import argument_pairs, function_pairs  # noqa: F401  They register their pairs.
from .pairs import PAIRS, Pair


@dataclass(frozen=True)
class Verdict:
    """What went wrong with one pair. Each text is empty if nothing did."""

    missed: str
    flagged: str
    damaged: str
    cpu_seconds: float


def score(name: str, seed: int) -> Verdict:
    pair, start = PAIRS[name], time.process_time()
    (twin, twin_damage), (fault, fault_damage) = (_checked(pair, bug, seed) for bug in (False, True))
    caught = any(
        pair.reason in (result.outcome, *result.kinds, *result.disallowed) and pair.mention in describe(result)
        for result in fault.results
        if not result.ok
    )
    missed = "" if caught else f"expected {pair.reason} {pair.mention}\n{fault}"
    return Verdict(missed, "" if twin.ok else str(twin), twin_damage or fault_damage, time.process_time() - start)


def _checked(pair: Pair, bug: bool, seed: int) -> tuple[jc.Report, str]:
    """The report, and any way in which the user's objects now differ from a copy that was never checked."""
    is_frozen = bug and pair.reason == "frozen-state"
    expected = _use(*_built(pair.build, bug), is_frozen)
    options, owned = _built(pair.build, bug)
    before = _state(options, owned)
    with warnings.catch_warnings(action="ignore"):
        report = jc.check(**options, strict=True, seed=seed)
    if _state(options, owned) != before:
        return report, "its state changed"
    is_alike = (bug and pair.counts_calls) or _use(options, owned, is_frozen) == expected
    return report, "" if is_alike else "its next call ends differently"


def _built(build, bug: bool) -> tuple[dict, object]:
    keras.utils.set_random_seed(0)  # Also seeds Python, NumPy and TensorFlow.
    options = build(bug)
    return options, options.pop("owns", None)


def _use(options: dict, owned: object, is_frozen: bool) -> object:
    """Make the call as its user would. Return the bits of its result and its objects, or the class of its error.

    Frozen state moves only in the call that traces. After a check the function has its trace, so that is left out.
    """
    rng = np.random.default_rng(0)
    args = jax.tree.map(lambda x: x.sample(rng, x.default) if isinstance(x, Generator) else x, options["args"])
    try:
        result = (options.get("jax") or options["tf"])(*args, **options.get("kwargs", {}))
    except Exception as error:
        return type(error)
    return _bits((result, options["args"], None if is_frozen else owned))


def _state(options: dict, owned: object) -> list:
    return [_bits((options["args"], owned)), random.getstate(), pickle.dumps(np.random.get_state())]


def _bits(tree: object) -> list:
    return [_leaf_bits(leaf) for leaf in jax.tree.leaves(tree)]


def _leaf_bits(x: object) -> object:
    if isinstance(x, jax.Array):
        if x.is_deleted():
            return "deleted"
        is_key = jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
        return x.aval, x.sharding, np.array(jax.random.key_data(x) if is_key else x.copy()).tobytes()
    if isinstance(x, np.ndarray | tf.Tensor | tf.Variable | keras.Variable):
        return np.array(x).tobytes()
    if isinstance(x, tf.RaggedTensor | tf.SparseTensor | tf.experimental.ExtensionType):
        return _bits(tf.nest.flatten(x, expand_composites=True))
    if isinstance(x, np.random.Generator):
        return x.bit_generator.state
    return _bits(list(x.variables)) if hasattr(x, "variables") else type(x).__name__
