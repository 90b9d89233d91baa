"""`jitconform explain` on a target's cell: finding the call that fails, and how a script loads the target."""

import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from jitconform import checks
from jitconform.checks.preparing import trials
from jitconform.diagnosis.models.calling import Loading
from jitconform.diagnosis.models.failure import Failure, ModelScript, Watcher, script_of
from jitconform.model import loading
from jitconform.model.case import Cell
from jitconform.model.policy import Policy
from jitconform.model.result import DEATHS, Result
from jitconform.targets import serving
from jitconform.targets.functions import Functions
from jitconform.targets.jobs import Job
from jitconform.worker.pool import Worker

_LATEST = "script.pickle"


def failure(worker: Worker, job: Job, outline: Cell, policy: Policy, folder: Path, absltest: bool) -> Failure:
    """Judge the cell, and then end the worker. The files that the script needs are left in `folder`."""
    with worker:
        found = worker.call(_judged, job, outline, policy, folder, absltest)
        if isinstance(found, Failure):
            return found
        result = outline.labelled(found)
        script = "the compiled calls succeed, and the failure comes while jitconform judges them"
        again = worker.call(_until_it_dies, job, outline, result, folder, absltest) if found.outcome in DEATHS else None
        if isinstance(again, Result):
            with suppress(FileNotFoundError):
                script = pickle.loads((folder / _LATEST).read_bytes())
    (folder / _LATEST).unlink(missing_ok=True)
    return Failure(result, script=script)


def _judged(job: Job, outline: Cell, policy: Policy, folder: Path, absltest: bool) -> Failure:
    watcher = Watcher()
    result = outline.labelled(serving.judged(job, outline, policy, watch=watcher.see))
    return watcher.failure(result, partial(_loading, job, outline.case.name, folder), folder, absltest)


def _until_it_dies(job: Job, outline: Cell, result: Result, folder: Path, absltest: bool) -> None:
    """Make the cell's calls, and save each one's script first. If this returns, no call killed the process."""
    how = partial(_loading, job, outline.case.name, folder)
    with checks.checking():
        for trial in trials(serving.cell_of(job, outline), job.seed):
            script: ModelScript | str = script_of(trial, None, result, how, folder, absltest)
            (folder / _LATEST).write_bytes(pickle.dumps(script))
            checks.execute(trial)


def _loading(job: Job, name: str, folder: Path) -> Loading:
    """Say how a script loads and calls the case `name`. Weights that it cannot make again are saved in `folder`."""
    target = serving.loaded(job)
    seeds = ["random.seed(0)", "np.random.seed(0)", *["tf.random.set_seed(0)"] * (job.framework == "tf")]
    statements = [*seeds, *_statements(job, folder)]
    if isinstance(target, Functions):
        if not (job.target.is_saved_model or name != job.target.name.rpartition(":")[2]):
            return Loading(statements, "model({})")
        entry = (
            f'entry = model.signatures[{name!r}] if getattr(model, "signatures", None) else getattr(model, {name!r})'
        )
        return Loading([*statements, entry], "entry({})")
    keras_model: Any = target
    model, is_training, restoring = keras_model.model, name == "training", []
    if keras_model.has_drawn_weights:
        state = "[*model.weights, *model.optimizer.variables]" if is_training else "model.weights"
        variables = [*model.weights, *(model.optimizer.variables if is_training else ())]
        with (folder / "weights.pickle").open("wb") as file:
            pickle.dump(list(map(sys.modules["keras"].ops.convert_to_numpy, variables)), file)
        values = 'pickle.loads(Path(__file__).with_name("weights.pickle").read_bytes())'
        restoring = [f"for variable, value in zip({state}, {values}):\n    variable.assign(value)"]
    inputs = keras_model.inputs
    axes = [[at for at, size in enumerate(each.signature or ()) if size is None] for each in inputs]
    return Loading(
        statements,
        "model.train_step({})" if is_training else "model({}, training=False)",
        is_keras=True,
        is_training=is_training,
        weights=keras_model.weight_names(job, name) if job.framework == "jax" else None,
        open_axes=() if any(each.is_ragged for each in inputs) else axes,
        restoring=restoring,
    )


def _statements(job: Job, folder: Path) -> Iterator[str]:
    target, path = job.target, Path(job.target.name).absolute()
    place, _, name = target.name.rpartition(":")
    places = [] if target.is_saved_model else target.custom if target.is_keras_file else [place]
    if places:
        homes = (Path(each).absolute().parent if each.endswith(".py") else Path.cwd() for each in places)
        yield f"sys.path[:0] = {list(dict.fromkeys(map(str, homes)))!r}"
    if target.is_saved_model:
        yield f"model = tf.saved_model.load({str(path)!r})"
    elif target.is_keras_file:
        files: Any = import_module("jitconform.targets.keras_files")
        link = files.loadable(path, folder)
        file = repr(str(path)) if link == path else f"Path(__file__).with_name({link.name!r})"
        custom = (f"{key!r}: {_module(each)}.{key}" for each in places for key in files.custom_objects(each))
        yield f"model = keras.saving.load_model({file}, {{{', '.join(custom)}}}{', safe_mode=False' * target.unsafe})"
    else:
        yield f"model = {_module(place)}.{name}{'()' * serving.is_a_builder(loading.named(target.name))}"


def _module(place: str) -> str:
    return f"import_module({Path(place).stem if place.endswith('.py') else place!r})"
