"""A subject that is compiled in one of the presentations. Its eager run is the plain one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jitconform.backends.protocol import Call
from jitconform.checks.subject import Subject
from jitconform.model.arguments import Arguments
from jitconform.model.dtypes import Array
from jitconform.model.presentation import Presentation
from jitconform.model.run import Returned, Run, Uncompiled


@dataclass
class Presented(Subject):
    presentation: Presentation = field(default_factory=Presentation)
    neighbours: Sequence[Array] = ()
    """Other operands, for the rest of a batch."""

    def compiled(self) -> Run | Uncompiled:
        run = self.driver.compiled(self.presented_call())
        if not isinstance(run, Returned):
            return run
        if self.presentation.vectorised:
            return Returned({path: np.asarray(a[1]) if a.shape[:1] == (3,) else a for path, a in run.arrays.items()})
        if self.presentation.piece is not None:
            return _joined(run, self.presentation.piece)
        return run

    def presented_call(self) -> Call:
        call, driver, how = self.call, self.driver, self.presentation
        arrays = call.arguments.arrays
        given, constants = arrays[: len(arrays) - how.constants], arrays[len(arrays) - how.constants :]

        def flat(*held: Any) -> Any:
            return call.on([*held, *map(driver.constant, constants)])

        more: Sequence[Sequence[Array]] | None = None
        if how.vectorised:
            given = [np.stack([other, own, other]) for own, other in zip(given, self.neighbours, strict=True)]
        if how.piece is not None:
            given, *more = (
                [np.asarray(p) for p in row] for row in zip(*(a.reshape(-1, *how.piece) for a in given), strict=True)
            )
        return replace(
            call,
            function=driver.vectorised(flat) if how.vectorised else flat,
            arguments=Arguments.of(given, {}),
            wide=call.needs_64_bits,
            unknown_shapes=how.unknown_shapes,
            more=more,
        )


def _joined(run: Returned, piece: tuple[int, ...]) -> Returned:
    """From `result[i]` for each piece to `result`. A piece of the wrong shape stands for the whole, and so shows."""
    pieces: dict[str, list[Array]] = {}
    for path, array in run.arrays.items():
        pieces.setdefault(f"result{path.partition(']')[2]}", []).append(array)
    return Returned({path: np.ravel(each) if each[0].shape == piece else each[0] for path, each in pieces.items()})
