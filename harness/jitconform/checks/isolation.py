"""Restoring the user's state after a run: random generators, and the arrays that Python objects hold."""

import pickle
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import optree
import psutil

from jitconform.backends.protocol import Driver
from jitconform.backends.references import Holder, Reachable

ONE_AT_A_TIME = threading.RLock()
"""The lock held while a cell is checked. TensorFlow's eager switch, TF32 switch and seeds are process-wide."""


@contextmanager
def global_generators_kept() -> Iterator[None]:
    """Rewind NumPy's and Python's global generators afterwards, so that every run draws the same.

    They are not rewound if another thread has run meanwhile: that thread may have made the draws, and would get the
    same numbers again.
    """
    others, before = _other_threads(), _global_states()
    try:
        yield
    finally:
        after = _global_states()
        # Asking about the threads lets them run, so the states are read once more afterwards.
        if after != before and others == _other_threads() and after == _global_states():
            np.random.set_state(pickle.loads(before[0]))
            random.setstate(before[1])


def _global_states() -> tuple[bytes, tuple[Any, ...]]:
    return pickle.dumps(np.random.get_state(legacy=False)), random.getstate()


@contextmanager
def objects_kept(found: Reachable, driver: Driver) -> Iterator[list[str]]:
    """Restore the random generators among these objects, and the arrays that they hold, but no other Python state.

    Yield a list that, after the `with` block, has the paths of the arrays that were restored.
    """
    rewinds = [rewind for each in found.objects if (rewind := _rewinder(each))]
    before = [(holder, holder.entries()) for holder in found.holders]
    changed: list[str] = []
    try:
        yield changed
    finally:
        for rewind in rewinds:
            rewind()
        for holder, entries in before:
            changed += _put_back(holder, entries, driver)


def _put_back(holder: Holder, before: dict[Any, Any], driver: Driver) -> Iterator[str]:
    now = holder.entries()
    # NNX empties a module before it updates it, and may raise in between.
    for key in before.keys() - now.keys() if holder.is_object else ():
        holder.put(key, before[key])
    for key, value in now.items():
        if key in before and before[key] is value:
            continue
        old: Any = before.get(key)
        # A list of variables that has grown belongs to a layer that has just been built.
        if any(driver.is_array(leaf) and not hasattr(leaf, "assign") for leaf in optree.tree_leaves(old)):
            holder.put(key, before[key])
            yield holder.path_of(key)
        elif holder.is_object and any(map(driver.is_traced, optree.tree_leaves(value))):
            # The object has cached a tracer, and would fail at its next call.
            holder.put(key, before[key]) if key in before else holder.remove(key)


def _rewinder(value: Any) -> Callable[[], None] | None:
    kind = type(value)
    if kind is np.random.Generator:
        state = value.bit_generator.state
        return lambda: setattr(value.bit_generator, "state", state)
    if kind is np.random.RandomState:
        legacy = value.get_state(legacy=False)
        return lambda: value.set_state(legacy)
    if kind is random.Random:
        words = value.getstate()
        return lambda: value.setstate(words)
    return None


def _other_threads() -> list[object]:
    """Return the other threads' counts of context switches. A thread that runs must wait for the GIL, which counts."""
    others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    try:
        return [psutil.Process(thread.native_id).num_ctx_switches() for thread in others]
    except psutil.Error:  # The thread has ended, or the system keeps no counts for threads.
        return [object()]
