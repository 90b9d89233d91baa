"""A Keras model is called as production calls it, and on the data that production sends. These run in this process."""

from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from zoo import faults
from zoo.entries import Fault, Where

from jitconform.checks import pieces
from jitconform.checks.variations import Rerun
from jitconform.model.faults import Blame
from jitconform.model.policy import Policy
from jitconform.model.result import Outcome, Result
from jitconform.oracle.spreads import Allowance
from jitconform.reports import model_verdict
from jitconform.reports.models.layers import charts
from jitconform.targets import keras_models, layer_names, serving
from jitconform.targets.jobs import Job
from jitconform.targets.target import InputOverrides, Target


@pytest.fixture
def checked(tmp_path, monkeypatch):
    """Judges one cell of a model as a worker does, and measures its invalid inputs on request."""

    def judge(model, name="inference", check="values", invalid=False, **overrides):
        job = Job(Target("model", InputOverrides(**overrides)), "tf", tmp_path / str(id(model)))
        job.folder.mkdir(exist_ok=True)
        loaded = keras_models.KerasModel(job, model)
        monkeypatch.setattr(serving, "_held", serving._Held(loaded))
        cells = (cell for case in loaded.offer.cases for cell in case.cells(("cpu",)))
        cell = next(cell for cell in cells if (cell.case.name, cell.check) == (name, check))
        result = serving.judged(job, cell, Policy())
        return {each.condition: each for each in serving.on_invalid_inputs(job, cell, result)} if invalid else result

    keras.utils.set_random_seed(0)
    return judge


class Applies(layers.Layer):
    def __init__(self, function, **options):
        super().__init__(**options)
        self.function = function

    def call(self, x, training=True):
        return self.function(x, training)

    def compute_output_shape(self, shape):
        return shape


def in_python(x):
    return tf.ensure_shape(tf.numpy_function(np.tanh, [x], x.dtype), x.shape)


def wrong_in_the_trace(where):
    """A layer that is 0.1% off when it is traced, for the rows that `where` selects."""

    def function(x, _):
        return x if tf.executing_eagerly() else tf.where(where(x), x * 1.001 + 1e-3, x)

    return Applies(function, name="planted")


def features(layer, width=4):
    return keras.Sequential([keras.Input((4,), name="x"), layers.Dense(width, use_bias=False), layer, layers.Dense(2)])


def tokens(layer):
    ids = keras.Input((None,), dtype="int32", name="ids")
    return keras.Model(ids, layers.GlobalAvgPool1D()(layers.Embedding(500, 3)(layer(ids))))


def test_inference_is_called_with_training_false(checked):
    assert checked(features(Applies(lambda x, training: in_python(x) if training else x))).ok
    refused = checked(features(Applies(lambda x, training: x if training else in_python(x))))
    assert refused.outcome == "unsupported"


def test_a_model_without_an_optimizer_says_that_training_was_left_out(checked):
    model = features(layers.Identity())
    assert [gap.what for gap in checked(model).gaps] == [("training",)]
    model.compile("sgd", "mse")
    assert not checked(model).gaps


@pytest.mark.parametrize(("length", "ok"), [(lambda x: x.shape[1] or 64, False), (lambda x: tf.shape(x)[1], True)])
def test_it_is_traced_at_the_open_sizes_too(checked, length, ok):
    scaled = Applies(lambda x, _: x / tf.cast(length(x), x.dtype), name="scaled")
    result = checked(keras.Sequential([keras.Input((None, 2)), layers.GRU(2, return_sequences=True), scaled]))
    assert result.ok == ok and ("a trace with unknown dimensions" in result.variations) == ok
    assert ok or (result.variation, result.blame) == ("a trace with unknown dimensions", Blame.TRACING)
    assert ok or result.wrong_piece[0].place.scope.endswith("scaled")


def is_traced_for_xla():
    return tf.__internal__.get_enclosing_xla_context() is not None


@pytest.mark.parametrize("check", ["values", "gradients"])
@pytest.mark.parametrize(
    ("is_wrong", "needs_xla"), [(is_traced_for_xla, True), (lambda: not tf.executing_eagerly(), False)]
)
def test_a_branch_for_xla_is_told_from_one_for_any_trace(checked, check, is_wrong, needs_xla):
    x = keras.Input((4,), name="x")
    planted = Applies(lambda x, _: x * (1.1 if is_wrong() else 1), name="planted")
    result = checked(keras.Model(x, layers.Dense(2)(planted(layers.Dense(4)(x))), name="net"), check=check)
    assert (result.blame, result.only_for_xla) == (Blame.TRACING, needs_xla)
    assert [each.place.scope for each in result.wrong_piece] == ["net/planted"]
    assert ("with or without XLA" in model_verdict.unqualified([result])) != needs_xla


def test_a_large_models_chart_marks_a_layer_that_has_no_cut(checked, monkeypatch):
    monkeypatch.setattr(pieces, "_SMALL", 0)
    x = keras.Input((4,), name="x")
    planted = wrong_in_the_trace(lambda x: True)
    result = checked(keras.Model(x, layers.Dense(2)(keras.ops.tanh(planted(layers.Dense(4)(x)))), name="net"))
    (chart,) = charts([result])
    assert [row.name for row in chart.rows if row.remark == "the fault starts here"] == ["net/planted"]


@pytest.mark.parametrize(("slope", "marked"), [(1.95, ["net/planted"]), (2, [])])
def test_the_chart_marks_a_layer_with_a_wrong_custom_gradient(checked, slope, marked):
    x = keras.Input((4,), name="x")
    doubled = keras.ops.custom_gradient(lambda x: (2 * x, lambda g: slope * g))
    planted = Applies(lambda x, _: doubled(x), name="planted")
    result = checked(keras.Model(x, layers.Dense(2)(planted(layers.Dense(4)(x))), name="net"), check="gradients")
    rows = [row for chart in charts([result]) for row in chart.rows]
    assert result.ok == (not marked) and [row.name for row in rows if row.remark == "the fault starts here"] == marked


def test_a_coarse_further_call_is_named(checked):
    def cancels_for_one_row(x, _):
        return (x + 1e4) - 1e4 if x.shape[0] == 1 else x

    result = checked(features(Applies(cancels_for_one_row)))
    (coarse,) = (gap for gap in result.gaps if gap.name == "coarse")
    assert result.ok and not result.caveats and coarse.why.startswith("on a batch of one, a relative error of")


@pytest.mark.parametrize("width", [4, 50_000], ids=["judged in full", "compared with eager first"])
@pytest.mark.parametrize(
    ("where", "words"),
    [
        (lambda x: tf.reduce_all(x == 0), "zeros"),
        (lambda x: tf.reduce_max(x) > 20 * (4 / x.shape[1]) ** 0.5, "large values"),
        (lambda x: x.shape[0] == 1, "a batch of one"),
        (lambda x: False, None),
    ],
)
def test_a_fault_that_only_some_valid_features_set_off_is_found(checked, where, words, width):
    result = checked(features(wrong_in_the_trace(where), width))
    assert (result.ok, result.variation) == (not words, words)
    assert [each.place.scope.rpartition("/")[2] for each in result.wrong_piece] == ["planted"] * bool(words)


@pytest.mark.parametrize(
    ("where", "words"),
    [
        (lambda ids: ids == 499, None),
        (lambda ids: ids == 0, None),
        (lambda ids: tf.reduce_all(ids == 0, 1, keepdims=True), "a row that is all padding"),
        (lambda ids: tf.reduce_all(ids == ids[0, 0]), "one id repeated"),
        (lambda ids: (ids[:, :1] == 0) & (ids[:, -1:] != 0), "rows that are partly padding"),
    ],
)
def test_a_fault_that_only_some_valid_ids_set_off_is_found(checked, where, words):
    result = checked(tokens(Applies(lambda ids, _: ids if tf.executing_eagerly() else tf.where(where(ids), 7, ids))))
    assert (result.outcome, result.variation) == ("diverges", words)


def test_given_ids_are_also_tried_with_repeats_and_both_ends(checked, tmp_path):
    np.save(file := tmp_path / "ids.npy", np.arange(1, 13).reshape(3, 4))
    model = tokens(Applies(lambda ids, _: ids if tf.executing_eagerly() else tf.minimum(ids, 498)))
    model.compile("sgd", "mse")
    for name in ("inference", "training"):
        assert checked(model, name, file=file).variation == "repeated ids, including the table's first and last"


@pytest.mark.parametrize(
    ("demanded", "judged", "apart", "is_enough"),
    [(1e-3, 6e-4, 5e-4, True), (1e-3, 1e-4, 5e-4, False), (0.25, 0.07, 0.024, True), (0.25, 0.07, 0.046, False)],
)
def test_two_runs_that_are_percents_apart_do_not_vouch_for_a_further_call(demanded, judged, apart, is_enough):
    """The last figures are those of the zoo's minilm-bf16, whose twin has three channels of one layer set to zero."""
    rerun = Rerun(mock.Mock(**{"demands.resolution": demanded}))
    rerun.allowance = Allowance({}, apart)
    assert rerun._is_enough(Result(Outcome.CONFORMS, elements=1, resolution=judged)) == is_enough


def test_a_gradient_is_checked_on_a_batch_of_one_in_a_large_model(checked):
    def function(x, _):
        return x if tf.executing_eagerly() or x.shape[0] != 1 else x + 1e-2 * (x - tf.stop_gradient(x))

    result = checked(features(Applies(function), 25_000), check="gradients")
    assert (result.outcome, result.variation) == ("diverges", "a batch of one")


def test_a_batch_of_one_that_the_model_cannot_take_is_a_gap(checked):
    def function(x, _):
        return x + tf.zeros([x.shape[0] or 2])[1]

    result = checked(features(Applies(function)))
    assert result.ok and any("a batch of one" in gap.why for gap in result.gaps)


def test_what_xla_changes_on_invalid_inputs_is_measured_with_its_layer(checked):
    age, ids = keras.Input((1,), name="age"), keras.Input((2,), dtype="int32", name="ids")
    known = keras.ops.cast(keras.ops.logical_not(keras.ops.isnan(age)), "float32")
    masked = layers.Multiply(name="masked")([age, known])
    rows = layers.Flatten()(layers.Embedding(9, 2, name="table")(ids))
    found = checked(keras.Model([age, ids], layers.Concatenate()([masked, rows])), invalid=True)
    unseen, nan = found["`ids` has an unseen id"], found["`age` is NaN"]
    assert (unseen.plain, unseen.is_changed) == ("raises InvalidArgumentError", True)
    assert unseen.place.scope.endswith("table") and unseen.compiled.startswith("gives ")
    assert (nan.plain, nan.compiled, nan.is_changed) == ("gives NaN", "gives 0", True)
    assert not found["`age` is infinite"].is_changed


def test_channels_first_is_checked_without_an_eager_kernel(checked):
    pool = Applies(lambda x, _: tf.nn.max_pool2d(x, 2, 1, "SAME", "NCHW"))
    result = checked(keras.Sequential([keras.Input((2, 4, 4)), pool]))
    assert result.ok and "a batch of one" in result.variations


def test_ragged_inputs_are_drawn_or_given(checked, tmp_path):
    class Sums(layers.Layer):
        def call(self, rows):
            return tf.math.unsorted_segment_sum(rows.values, rows.value_rowids(), rows.nrows())

        def compute_output_spec(self, rows):
            return keras.KerasTensor((None,))

    rows = keras.Input((None,), name="rows", ragged=True)
    model = keras.Model(rows, Sums()(rows))
    np.savez(file := tmp_path / "rows.npz", **{"rows.values": np.arange(5.0), "rows.row_lengths": [2, 0, 3]})
    given, drawn = checked(model, file=file), checked(model)
    assert given.ok and drawn.ok and given.input_digest != drawn.input_digest
    assert {"a row that is all padding", "a batch of one"} <= set(given.variations)


@pytest.mark.parametrize(
    ("scope", "named"),
    [
        ("net/dense_1", "net/dense_1"),
        ("net/shared_2", "net/shared"),
        ("net_1/dense_1", "net/dense"),
        ("net_1/dense_1_2/own_scope_1", "net/dense_1/own_scope_1"),
        ("", ""),
    ],
)
def test_a_scope_gets_the_names_of_its_layers(scope, named):
    assert layer_names.of_scope(scope, "net", {"net", "dense", "dense_1", "shared"}) == named


@pytest.mark.parametrize(
    ("scope", "layer"),
    [("net/dense/BiasAdd", "net/dense"), ("net/Conv1", "net/Conv1"), ("adam/Sub_2", "adam"), ("Cast_2", "")],
)
def test_a_scope_is_cut_after_its_layer(scope, layer):
    assert layer_names.up_to_a_layer(scope, {"net", "dense", "Conv1"}) == layer


def stack(fault=None):
    model = keras.Sequential([keras.Input((6,)), *(layers.Dense(6, "tanh", name=name) for name in "abcd")], name="net")
    if fault:
        faults.plant(model, Fault(fault, Where.TF_XLA))
    return model


@pytest.mark.parametrize("small", [0, pieces._SMALL], ids=["judged in pieces", "cut to locate the fault"])
def test_the_layers_before_a_miscompile_are_within_budget_and_later_ones_have_no_figures(checked, monkeypatch, small):
    monkeypatch.setattr(pieces, "_SMALL", small)
    a, b, c, d = checked(stack("c")).layers
    assert [each.name for each in (a, b, c, d)] == ["net/a", "net/b", "net/c", "net/d"]
    assert all(0 < each.error < each.budget < 1e-4 and not each.wrong for each in (a, b))
    # With every op cut, the first wrong value is the planted integer, which has no relative error.
    assert c.wrong and (c.error is None if small else c.budget < c.error == pytest.approx(1e-3, rel=0.2))
    assert (d.error, d.wrong) == (None, 0)


@pytest.mark.parametrize("small", [0, pieces._SMALL], ids=["large", "small"])
def test_measuring_the_layers_changes_nothing_else_and_costs_a_large_model_no_compile(checked, monkeypatch, small):
    monkeypatch.setattr(pieces, "_SMALL", small)
    monkeypatch.setattr("jitconform.checks.variations.trials", lambda first: ())
    monkeypatch.setattr(pieces, "_cut_run", compiles := mock.Mock(wraps=pieces._cut_run))
    result = checked(model := stack())
    assert result.ok and [each.name for each in result.layers if each.error] == [f"net/{name}" for name in "abcd"]
    assert compiles.call_count == 1
    monkeypatch.setattr("jitconform.checks.layers.collecting", lambda: nullcontext([]))
    assert replace(checked(model), layers=result.layers) == result and compiles.call_count == (1 if small else 2)


def test_the_workaround_for_adam_works_in_the_step_that_fit_takes(checked):
    """`test_explaining_models.py` shows that plain Adam fails."""

    class DenseAdam(keras.optimizers.Adam):
        def update_step(self, gradient, *rest):
            super().update_step(tf.convert_to_tensor(gradient), *rest)

    model = keras.Sequential([keras.Input((4,), dtype="int32"), layers.Embedding(9, 2), layers.Flatten()])
    model.compile(DenseAdam(), "mse")
    assert checked(model, "training").outcome == "conforms"


def test_a_training_step_for_the_other_backend_is_left_out(checked):
    class ForJax(keras.Sequential):
        def train_step(self, state, data):
            raise NotImplementedError

    model = ForJax([keras.Input((2,)), layers.Dense(1)])
    model.compile("sgd", "mse")
    result = checked(model, "training")
    assert result.outcome == "skipped" and result.ok and "other backend" in result.message


def test_each_output_takes_its_own_labels(checked, tmp_path):
    x = keras.Input((2,), name="x")
    model = keras.Model(x, [layers.Dense(1, name="price")(x), layers.Dense(3, name="kind")(x)])
    model.compile("sgd", ["mse", "mse"])
    np.savez(
        file := tmp_path / "f.npz", x=np.eye(2), **{"labels.kind": np.ones((2, 3)), "labels.price": np.ones((2, 1))}
    )
    assert checked(model, "training", file=file).outcome == "conforms"


def test_a_quantised_models_distance_from_exact_counts_the_integers_that_rounding_changes(checked, monkeypatch):
    monkeypatch.setattr("jitconform.checks.pieces._SMALL", 0)
    model = keras.Sequential([keras.Input((512,), name="x"), *(layers.Dense(512, "tanh") for _ in range(6))])
    model.quantize("int8")
    monkeypatch.setattr("jitconform.checks.variations.trials", lambda first: ())
    result = checked(model, shapes=[(None, (256, 512))])
    assert result.ok and result.resolution < 1e-5 < result.distance.compiled
