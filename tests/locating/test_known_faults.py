"""A failure names the ledger's entry that explains it, and a pass can list those of its ops."""

from unittest import mock

import jax.numpy as jnp
import keras
import numpy as np
import pytest
import tensorflow as tf

import jitconform as jc
from jitconform import checks
from jitconform.api.building import build
from jitconform.diagnosis.locating import known
from jitconform.ledger import by_op, files
from jitconform.ops import CATALOGUE
from jitconform.oracle.importing import Imported

NAN = np.float32([1, np.nan, -3, 2])
MASK = np.array([False, True, False, True])


def only(*portable, **options):
    (result,) = jc.check(*portable, checks="values", **options).results
    return result


def largest(x):
    y = tf.abs(x)
    return tf.reduce_max(y) * 2


@pytest.mark.parametrize(
    "function",
    [
        {"jax": lambda x, mask: x * mask},
        {"tf": lambda x, mask: x * tf.cast(mask, x.dtype)},
        {"jax": lambda x, mask: 1 / (jnp.tanh(x) * mask)},
    ],
)
def test_a_failure_names_its_known_fault_and_stays_a_failure(function):
    result = only(**function, args=(np.float32([-1, 1, 2, 3]), MASK))
    assert result.outcome == "diverges" and not result.known
    assert [fault.name for fault in result.explained_by] == ["xla-mask-becomes-select"]
    assert "https://github.com/openxla/xla/issues/2438" in repr(jc.Report((result,)))


def test_the_known_fault_has_its_line():
    (fault,) = only(tf=largest, args=(NAN,)).explained_by
    assert (fault.name, fault.op) == ("tf-fast-min-max-in-reductions", "max")
    assert fault.place.line == largest.__code__.co_firstlineno + 2


def test_so_it_is_for_a_portable_function():
    result = only(lambda xp, x: xp.max(abs(x)) + 1, args=(NAN,), frameworks="tf")
    assert [fault.name for fault in result.explained_by] == ["tf-fast-min-max-in-reductions"]


def test_a_known_fault_that_is_set_off_but_is_not_the_cause_is_not_named():
    def function(x, mask):
        return jnp.sum(x * mask) + 1

    args = np.float32([-1, 1, 2, 3]), MASK
    result = only(jax=function, args=args, reference=lambda x, mask: np.sum(x * mask))
    assert result.outcome == "diverges" and not result.explained_by


def test_one_deep_in_a_keras_model_is_named_with_its_layer():
    layers = [keras.layers.Rescaling(2.0), keras.layers.GlobalMaxPooling1D(name="pool"), keras.layers.Dense(3)]
    model = keras.Sequential([keras.Input((4, 1)), *layers], name="net")
    (fault,) = only(tf=model, args=(NAN.reshape(1, 4, 1),)).explained_by
    assert (fault.name, fault.place.scope) == ("tf-fast-min-max-in-reductions", "net/pool")


def test_one_in_a_backward_piece_is_named_although_its_op_is_judged_as_a_matmul():
    name = "tf-bfloat16-einsum-rounds-on-the-way"
    if "tf" in by_op.named(name).out_of_range:
        pytest.skip("this release does not have the fault")
    keras.utils.set_random_seed(0)
    y = x = keras.Input((197, 32))
    for _ in range(4):
        attended = keras.layers.MultiHeadAttention(2, 16, dtype="mixed_bfloat16")(y, y)
        y = keras.layers.LayerNormalization(dtype="mixed_bfloat16")(attended)
    tokens = np.random.default_rng(0).normal(size=(2, 197, 32)).astype(np.float32)
    (result,) = jc.check(tf=keras.Model(x, y), args=(tokens,), checks="gradients").results
    (fault,) = result.explained_by
    assert (fault.name, fault.op, fault.place.backward) == (name, "einsum", True)
    assert "multi_head_attention" in fault.place.scope


def test_a_passing_function_lists_the_known_faults_of_its_ops():
    report = jc.check(tf=largest, args=(np.float32([1, 2]),))
    found = {fault.name: fault for fault in report.known_faults()}
    assert report.ok and "nan" in found["tf-fast-min-max-in-reductions"].inputs
    assert {fault.op for fault in found.values()} <= {"abs", "max", "multiply"}


def test_faults_of_other_frameworks_dtypes_and_ops_are_not_listed():
    assert jc.check(tf=largest, args=(np.int32([1, 2]),)).known_faults() == []
    assert not any(f.name.startswith("tf-") for f in jc.check(jax=jnp.max, args=(NAN[2:],)).known_faults())
    assert not any("mask" in f.name for f in jc.check(jax=jnp.multiply, args=(NAN[2:],) * 2).known_faults())


def possible(check="values", **options):
    """By name, the faults that `jitconform check` would list."""
    (cell,) = build(None, {"checks": check, **options}).cells(("cpu",))
    with checks.checking():
        trial = checks.prepare(cell, 0)
        judgement = checks.judge(trial, checks.execute(trial))
        with mock.patch.object(Imported, "of", side_effect=AssertionError("it was imported again")):
            return {fault.name: fault for fault in known.of_ops(trial, judgement)}


X = np.float32([[1, 2, 3], [0.5, -1, 0]])


def test_a_fault_of_one_base_is_listed_for_that_base_alone():
    name = "xla-power-of-eight-rounds-its-exponent"
    if "tf" in by_op.named(name).out_of_range:
        pytest.skip("this release does not have the fault")

    def eight(x):
        return 8.0**x

    assert possible(tf=eight, args=(X,))[name].place.line == eight.__code__.co_firstlineno + 1
    for function in (lambda x: x**3.0, lambda x: 0.9**x):
        assert not possible(tf=function, args=(X,))
        assert name not in {f.name for f in jc.check(tf=function, args=(X,), checks="values").known_faults()}


@pytest.mark.parametrize("weight", [1.0, 9.0])
def test_what_feeds_an_op_and_the_weights_decide_whether_its_fault_can_occur(weight):
    kernel = tf.Variable(np.full((3, 2), weight, np.float32))
    found = possible("gradients", tf=lambda x: tf.tanh(tf.nn.softmax(x) @ kernel), args=(X,))
    assert set(found) == ({"slope-from-a-saturated-result"} if weight > 5 else set())


def test_an_argument_may_have_any_ordinary_value():
    assert set(possible("gradients", jax=jnp.tanh, args=(X / 9,))) == {"slope-from-a-saturated-result"}
    assert not possible(tf=largest, args=(X,))


def test_an_ordinary_training_step_has_none():
    layers = [keras.layers.Dense(4, "gelu"), keras.layers.LayerNormalization(), keras.layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.compile("adam", "categorical_crossentropy")
    model.train_on_batch(X, np.eye(2, 3))
    assert not possible(tf=model.train_step, args=((X, np.eye(2, 3, dtype=np.float32)),))


def test_the_ledger_is_indexed_by_the_catalogues_ops():
    assert len(by_op.built_in()) > 50 and set(by_op.built_in()) <= set(CATALOGUE)


@pytest.mark.parametrize(("ops", "complaint"), [("mulitply", "did you mean 'multiply'"), ("log(pow", "is neither")])
def test_an_entrys_ops_are_checked(tmp_path, ops, complaint):
    entry = f'name = "a"\ncells = "f[*]"\nreason = "r"\noutcome = "diverges"\nkind = "infinity"\nops = "{ops}"'
    (tmp_path / "ledger.toml").write_text(f"[[fault]]\n{entry}")
    with pytest.raises(files.LedgerError, match=complaint):
        files.read([tmp_path])
