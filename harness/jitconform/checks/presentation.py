"""Compiling a portable function in a `Presentation`: with constant operands, vectorised, sharded or chunk by chunk."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitconform.backends.protocol import Call, Driver
from jitconform.model.arguments import Arguments
from jitconform.model.case import Presentation
from jitconform.model.dtypes import Array
from jitconform.model.errors import WrongDevices
from jitconform.model.run import Returned, Run, Uncompiled


def presented(driver: Driver, call: Call, how: Presentation) -> Call:
    arrays = call.arguments.arrays
    given, constants = arrays[: len(arrays) - how.constants], arrays[len(arrays) - how.constants :]

    def flat(*held: Any) -> Any:
        return call.on([*held, *map(driver.constant, constants)])

    if how.sharded is not None:
        flat = driver.sharded(flat, how.sharded)

    more: Sequence[Sequence[Array]] | None = None
    if how.vectorised:
        given = [np.stack([other, middle, other]) for middle, other in zip(given, how.neighbours, strict=True)]
    if how.piece is not None:
        pieces = zip(*(array.reshape(-1, *how.piece) for array in given), strict=True)
        given, *more = ([np.asarray(piece) for piece in row] for row in pieces)
    function, arguments = driver.vectorised(flat) if how.vectorised else flat, Arguments.of(given, {})
    new_call = replace(call, function=function, arguments=arguments, wide=call.needs_64_bits)
    return replace(new_call, unknown_shapes=how.unknown_shapes, is_sharded=how.sharded is not None, more=more)


def compiled(driver: Driver, call: Call, how: Presentation) -> Run | Uncompiled:
    """Return the compiled run, with its arrays in the paths and shapes of the plain call."""
    if how.sharded is not None and driver.shards < 2:
        raise WrongDevices("sharding needs several devices, and JAX has one")
    run = driver.compiled(presented(driver, call, how))
    if not isinstance(run, Returned):
        return run
    if how.vectorised:
        return Returned({path: np.asarray(a[1]) if a.shape[:1] == (3,) else a for path, a in run.arrays.items()})
    return run if how.piece is None else _joined(run, how.piece)


def _joined(run: Returned, piece: tuple[int, ...]) -> Returned:
    """Join the chunks `result[i]` into `result`. A first chunk of the wrong shape is returned alone, and so fails."""
    pieces: dict[str, list[Array]] = {}
    for path, array in run.arrays.items():
        pieces.setdefault(f"result{path.partition(']')[2]}", []).append(array)
    return Returned({path: np.ravel(each) if each[0].shape == piece else each[0] for path, each in pieces.items()})
