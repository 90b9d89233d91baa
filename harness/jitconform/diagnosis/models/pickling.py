"""Explaining a Keras model that was given to `check`. It has no file, so its script loads a pickle of it."""

import sys
from functools import partial
from pathlib import Path

from jitconform import checks
from jitconform.backends import variables
from jitconform.checks.trial import Trial
from jitconform.diagnosis.models.calling import Loading
from jitconform.diagnosis.models.failure import Failure, Watcher
from jitconform.diagnosis.scripts.writer import Unwritable
from jitconform.diagnosis.whole import Pickler, search_path
from jitconform.model.case import Cell, NativeCase, PortCase
from jitconform.model.result import Result
from jitconform.model.run import Phase, Raised, Run, Uncompiled


def is_a_keras_model(cell: Cell) -> bool:
    """Return whether the cell's function is a Keras layer or its method, judged against nothing but its own trace."""
    case, keras = cell.case, sys.modules.get("keras")
    if keras is None or not isinstance(case, NativeCase) or isinstance(case, PortCase) or case.reference or case.expect:
        return False
    function = case.functions[cell.framework]
    return isinstance(getattr(function, "__self__", function), keras.Layer)


def environment(cell: Cell) -> dict[str, str]:
    return variables.for_worker([cell.runs_on]) | {"KERAS_BACKEND": sys.modules["keras"].backend.backend()}


def failure(cell: Cell, result: Result, folder: Path, absltest: bool) -> Failure:
    """Judge the cell again, to find the call that fails."""
    watcher = Watcher()

    def examine(trial: Trial, run: Run | Uncompiled, judgement: checks.Judgement) -> Result:
        watcher.see(trial, run, judgement)
        return judgement.result

    checks.run(cell, 0, examine=examine)
    return watcher.failure(result, partial(_loading, cell, folder), folder, absltest)


def _loading(cell: Cell, folder: Path) -> Loading:
    assert isinstance(cell.case, NativeCase)
    try:
        with (folder / "model.pickle").open("wb") as file:
            Pickler(file).dump(cell.case.functions[cell.framework])
    except Exception as error:  # An object that does not pickle may raise any exception.
        raise Unwritable(f"the model does not pickle: {Raised.of(error, Phase.RUN)}") from None
    statements = [search_path(), 'model = pickle.loads(Path(__file__).with_name("model.pickle").read_bytes())']
    return Loading(statements, "model({})", is_keras=True)
