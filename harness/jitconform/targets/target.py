"""What to check, as plain data that is sent to a worker."""

import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, is_zipfile

from jitconform.backends import version
from jitconform.model.errors import InputError

KERAS_BACKENDS = {"tf": "tensorflow", "jax": "jax"}
KERAS_2 = "Keras 2 (tf_keras) models are checked as SavedModels: call model.export(folder), and check that folder"
_KINDS = "a .keras file, a SavedModel's folder or module:name"


@dataclass(frozen=True)
class InputOverrides:
    """What the user says about the inputs. In each list, a value has its input's name or None."""

    shapes: Sequence[tuple[str | None, tuple[int | None, ...]]] = ()
    ranges: Sequence[tuple[str | None, tuple[float, float]]] = ()
    dtypes: Sequence[tuple[str | None, str]] = ()
    file: Path | None = None


@dataclass(frozen=True)
class Target:
    name: str
    """The target as it was typed."""
    overrides: InputOverrides = field(default_factory=InputOverrides)
    custom: Sequence[str] = ()
    """The modules that define its custom layers."""
    unsafe: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments of `jc.case` that all of its cases get."""
    pickled: bytes | None = None
    """`check_backends` gives this in place of a name: a function that builds a model, its inputs and its labels."""
    keras_settings: tuple[str, str] | None = None
    """The caller's `floatx` and global dtype policy, which decide what such a function builds."""

    @property
    def is_saved_model(self) -> bool:
        return self.pickled is None and Path(self.name).is_dir() and not self.is_keras_file

    @property
    def is_keras_file(self) -> bool:
        """Whether it is a file, or the folder that a `.keras` file unzips to."""
        return self.pickled is None and (Path(self.name).is_file() or _holds_a_keras_model(Path(self.name)))

    def require_usable(self) -> None:
        """Refuse what can be refused without loading a framework."""
        path = Path(self.name)
        if self.is_saved_model and not holds_a_saved_model(path):
            inside = model_in(path)
            raise InputError(
                f"{path} has no saved_model.pb; " + (f"did you mean {inside}?" if inside else f"give {_KINDS}")
            )
        if path.is_file() and path.suffix.lower() != ".keras":
            hints = {
                ".h5": "load it in Keras and save it as .keras, since safe mode does not cover HDF5",
                ".pb": "give the SavedModel's folder",
                ".py": f"name a function or a model in it, as {path}:name",
            }
            raise InputError(
                f"{path} is not a kind of file that can be checked; {hints.get(path.suffix.lower(), f'give {_KINDS}')}"
            )
        if path.is_file() and not is_zipfile(path):
            raise InputError(f"{path} is truncated, or is not a Keras 3 file")
        if self.is_keras_file and not (find_spec("keras") and (version("keras") or "3") >= "3"):
            raise InputError(f"{path} needs Keras 3, which is not installed: pip install 'keras>=3'")
        if not path.exists() and ":" not in self.name:
            raise InputError(f"{path} does not exist; give {_KINDS}")


def keras_version(file: Path) -> str:
    """Return the version of Keras that saved a `.keras` file, or an empty string if it does not say."""
    with suppress(OSError, BadZipFile, KeyError, TypeError, ValueError):
        metadata = file / "metadata.json" if file.is_dir() else zipfile.Path(file, "metadata.json")
        return str(json.loads(metadata.read_bytes())["keras_version"])
    return ""


def holds_a_saved_model(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in ("saved_model.pb", "saved_model.pbtxt"))


def _holds_a_keras_model(folder: Path) -> bool:
    return all(os.path.isfile(folder / name) for name in ("config.json", "metadata.json"))


def model_in(path: Path) -> Path | None:
    """Return `path` if it is a model, or else the first model in it, if it is a folder with no tests."""
    inside = sorted(path.iterdir()) if os.path.isdir(path) else []
    has_tests = any(next(path.rglob(pattern), None) for pattern in ("test_*.py", "*_test.py") if inside)
    found = (each for each in (path, *(() if has_tests else inside)) if os.path.exists(each))
    return next((each for each in found if each.suffix.lower() == ".keras" or holds_a_saved_model(each)), None)
