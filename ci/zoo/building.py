"""Writing an entry's model and its twin. `python -m zoo.building NAME...` builds them in the current folder."""

import json
import shutil
import sys
import warnings
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from zipfile import ZipFile

from .entries import ENTRIES, INT8, Entry


def honest(entry: Entry, folder: Path) -> Path:
    return folder / (entry.name if entry.is_saved_model else f"{entry.name}.keras")


def twin(entry: Entry, folder: Path) -> Path:
    return honest(entry, folder).with_stem(f"{entry.name}-twin")


def build(entry: Entry, folder: Path) -> None:
    """Write the honest model. A SavedModel's twin is written too, since its fault is part of its graph."""
    import keras

    from . import faults

    keras.config.set_dtype_policy("float32" if entry.form == INT8 else entry.form)
    try:
        with warnings.catch_warnings(action="ignore"):
            model = _model(entry)
            _save(model, honest(entry, folder))
            if entry.is_saved_model:
                model = _model(entry)
                faults.plant(model, entry.fault)
                _save(model, twin(entry, folder))
    finally:
        keras.config.set_dtype_policy("float32")


def _model(entry: Entry):
    import keras

    keras.utils.set_random_seed(0)
    model = resolve_name(f"zoo.{entry.builder}")()
    if entry.form == INT8:
        model.quantize("int8")
    if entry.builder.startswith("pretrained:") and not resolve_name(f"zoo.{entry.builder}_predicts")(model):
        raise SystemExit(f"{entry.name} does not predict what the pretrained model does")
    if entry.is_tuned:
        head = keras.layers.Dense(2, dtype="float32", name="head")
        model = keras.Model(model.input, head(model(model.input)["pooled_output"]))
        model.compile(keras.optimizers.AdamW(2e-5), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def _save(model, path: Path) -> None:
    import keras
    import tensorflow as tf

    partial = path.with_stem("partial")
    if path.suffix == ".keras":
        model.save(partial)
    elif isinstance(model, keras.Model):
        model.export(partial, verbose=False)
    elif hasattr(model, "save"):
        model.save(partial, save_format="tf")
    else:
        tf.saved_model.save(model, partial)
    shutil.rmtree(path, ignore_errors=True)
    partial.replace(path)


def write_keras_twin(entry: Entry, source: Path, path: Path) -> None:
    """Copy the honest file, with its model wrapped in `faults.Twin`. That takes no framework, and about a second."""
    with ZipFile(source) as old, ZipFile(path, "w") as new:
        model = json.loads(old.read("config.json"))
        config = {"model": model, "fault": asdict(entry.fault)}
        wrapped = {"module": "zoo.faults", "class_name": "Twin", "registered_name": "Twin", "config": config}
        new.writestr("config.json", json.dumps(wrapped))
        for name in (name for name in old.namelist() if name != "config.json"):
            with old.open(name) as reading, new.open(name, "w", force_zip64=True) as writing:
                shutil.copyfileobj(reading, writing)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        build(ENTRIES[name], Path.cwd())
