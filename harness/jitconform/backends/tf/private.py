"""The driver's uses of TensorFlow's private API. tests/oracle and tests/plugin fail when one of these moves."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from itertools import count
from typing import Any

from tensorflow.python.eager import context
from tensorflow.python.framework import op_callbacks, ops


def eager_mode() -> Any:
    """A scope that executes eagerly, even inside the caller's `tf.Graph`."""
    return context.eager_mode()


@contextmanager
def own_seeds() -> Iterator[None]:
    """A scope whose random ops neither use up the caller's op seeds nor change its global seed."""
    current = context.context()
    before = current._seed, getattr(current, "_rng", None)
    current._rng = random.Random()
    try:
        yield
    finally:
        current._seed, current._rng = before


@contextmanager
def numbered_for(name: str) -> Iterator[None]:
    """A scope whose functions get the same names in any process, whatever it has traced before.

    TensorFlow numbers functions from one counter, and the name is part of its persistent cache's key.
    """
    before, ops.uid = ops.uid, _counter(name).__next__
    try:
        yield
    finally:
        ops.uid = before


@cache
def _counter(name: str) -> Iterator[int]:
    """Far from TensorFlow's own, and from that of any other name. One that comes again counts on."""
    return count(1 << 62 | int.from_bytes(sha256(name.encode(errors="replace")).digest()[:8]) >> 3)


@contextmanager
def replacing_outputs(callback: Callable[..., Any]) -> Iterator[None]:
    """A scope in which `callback` may replace the outputs of each op as it is added to a graph."""
    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


@contextmanager
def registered(functions: Sequence[Any]) -> Iterator[None]:
    """A scope in which eager execution knows these FunctionDefs. Importing a graph into a trace does not tell it."""
    for function in functions:
        context.context().add_function_def(function)
    try:
        yield
    finally:
        for function in functions:
            context.context().remove_function(function.signature.name)


def kernels() -> Any:
    """Every registered kernel's definition."""
    from tensorflow.python.framework.kernels import get_all_registered_kernels

    return get_all_registered_kernels().kernel
