"""A TF or JAX case kept as it was declared, for a failure that its imported program does not show."""

import copyreg
import io
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import cloudpickle

from jitconform import checks
from jitconform.diagnosis.locating import examine
from jitconform.diagnosis.scripts.literals import packed
from jitconform.model.case import Cell
from jitconform.model.wording import describe, ending

LARGEST = 50_000_000
"""The size in bytes of the largest pickled case that a script will embed."""


@dataclass(frozen=True)
class OpaqueCase:
    """A way for another process to get a cell, with its seed set."""

    load: Callable[[], Cell]
    expression: str
    """An expression that does in a script what `load` does."""
    setup: str
    """Statements that the expression needs."""

    @classmethod
    def pickled(cls, cell: Cell) -> Self | None:
        """Pickle a cell that `check` made, which pytest cannot collect. Return None if that fails or is too large."""
        try:
            Pickler(buffer := io.BytesIO()).dump(cell)
        except Exception:  # An object that does not pickle may raise any exception.
            return None
        if len(data := buffer.getvalue()) > LARGEST:
            return None
        setup = f"import base64, pickle, sys, zlib\n\n{search_path()}"
        return cls(partial(pickle.loads, data), f"pickle.loads({packed(data)})", setup)

    @property
    def preamble(self) -> str:
        return f"{self.setup}\n\nfrom jitconform.diagnosis.whole import rerun"


def search_path() -> str:
    """Return the statement that lets another process import the user's modules."""
    folders = [
        str(Path(folder).resolve()) for folder in sys.path if not folder.startswith((sys.prefix, sys.base_prefix))
    ]
    return f"sys.path[:0] = {folders!r}"


def rerun(cell: Cell) -> None:
    """Run the cell, and raise `AssertionError` if it fails. The script of an `OpaqueCase` calls this."""
    print(describe(result := checks.run(cell, 0, examine=examine)))
    if not result.ok:
        raise AssertionError(ending(result))


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # Keras pickles a model by saving it, and then cannot load its `Lambda` and custom layers.
        # JAX's `custom_vjp` pickles, but cannot be made again without its function.
        if (
            getattr(type(value).__reduce__, "__module__", "").startswith("keras.")
            or type(value).__name__ == "custom_vjp"
        ):
            return copyreg._reconstructor, (type(value), object, None), vars(value)  # type: ignore[attr-defined]
        if type(value).__module__ == "keras.src.utils.tracking" and isinstance(value, list | dict | set):
            # These containers call their tracker for each item, and pickle would restore the items before the tracker.
            base = next(each for each in (list, dict, set) if isinstance(value, each))
            return copyreg._reconstructor, (type(value), base, base(value)), vars(value)  # type: ignore[attr-defined]
        return super().reducer_override(value)
