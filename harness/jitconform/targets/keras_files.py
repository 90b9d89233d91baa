"""Loading a `.keras` file."""

import inspect
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import keras

from jitconform.backends.references import is_library
from jitconform.model import loading
from jitconform.model.run import Phase, Raised
from jitconform.targets.inputs import Unsuitable
from jitconform.targets.target import KERAS_2, Target, keras_version


def load(target: Target, folder: Path) -> Any:
    custom = {name: each for place in target.custom for name, each in custom_objects(place).items()}
    path = loadable(Path(target.name).absolute(), folder)
    try:
        return keras.saving.load_model(path, custom, safe_mode=not target.unsafe)
    except Exception as error:
        if (saved_by := keras_version(Path(target.name))).startswith("2."):
            why = f"it was saved by Keras {saved_by}. {KERAS_2}"
        elif "safe_mode" in str(error):
            why = (
                "it holds Python code, such as a Lambda layer's, that loading would run; pass --unsafe if you trust it"
            )
        elif missing := re.search(r"Could not locate (class|function) '(.*?)'", str(error)):
            why = f"it needs the {missing[1]} {missing[2]}; pass the module that defines it, as --custom layers.py"
        else:
            # Keras wraps the cause once for each level of the model.
            while isinstance(error, TypeError) and isinstance(error.__context__, Exception):
                error = error.__context__
            why = f"it does not load: {Raised.of(error, Phase.RUN)}"
        raise Unsuitable(why.replace(str(path), target.name)) from None


def loadable(path: Path, folder: Path) -> Path:
    """Return the path, or a link to it in `folder`. Keras wants `.keras` after a file's name, and not a folder's."""
    if (path.suffix == ".keras") != path.is_dir():
        return path
    link = folder / ("model" if path.is_dir() else "model.keras")
    with suppress(FileExistsError):
        link.symlink_to(path)
    return link


def custom_objects(place: str) -> dict[str, Any]:
    module = loading.module_at(place)
    return {name: each for name, each in vars(module).items() if _is_custom(each, module)}


def _is_custom(value: Any, module: Any) -> bool:
    """Whether a file may name this object. It may not name what the module merely imports, such as `system`."""
    home = getattr(value, "__module__", None) or ""
    is_own = home.partition(".")[0] == module.__name__.partition(".")[0] or not is_library(home)
    is_saveable = isinstance(value, type) and hasattr(value, "get_config") and hasattr(value, "from_config")
    return is_saveable or (is_own and (isinstance(value, type) or inspect.isfunction(value)))
