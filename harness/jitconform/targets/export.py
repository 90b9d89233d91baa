"""What the first worker leaves for the others, so that all check one model: its inputs, its weights and its graphs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import cloudpickle

from jitconform.model.dtypes import Array

Values = list[tuple[str, Array]]
"""The path and the value of each of some variables."""


@dataclass
class Export:
    folder: Path
    inputs: Any = None
    description: str = ""
    """The inputs that were drawn, in words."""
    labels: Any = None
    variables: dict[str, Values] = field(default_factory=dict)
    """By the name of a case."""
    graphs: dict[str, str | None] = field(default_factory=dict)
    """By the name of a case: None if TensorFlow's graph is in the folder under that name, or else why it is not."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Return an empty export if no worker has written one yet."""
        file = folder / "export.pickle"
        found: Self = cloudpickle.loads(file.read_bytes()) if file.exists() else cls(folder)
        return found

    def write(self) -> None:
        """The file appears whole or not at all. Raises `OSError`, as for a full disk."""
        if not (file := self.folder / "export.pickle").exists():
            (partial := file.with_suffix(".partial")).write_bytes(cloudpickle.dumps(self))
            partial.replace(file)
