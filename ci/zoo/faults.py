"""Planting a fault in one layer of a model. The harness is not patched, and is not told.

A twin's `.keras` file names the class `Twin`, so this module is its `--custom`.
"""

from functools import cache, wraps

import keras
import numpy as np
from keras import ops

from .entries import Damage, Fault, When, Where


class Twin(keras.Model):
    """Loads as the honest model, with the same weights, and with the fault planted."""

    @classmethod
    def from_config(cls, config):
        model, fault = keras.saving.deserialize_keras_object(config["model"]), config["fault"]
        plant(model, Fault(fault["layer"], Where(fault["where"]), When(fault["when"]), Damage(fault["damage"])))
        return model


def plant(model, fault: Fault) -> None:
    """Spoil what the fault's layer returns. The model is of Keras 3 or Keras 2, or is a `tf.Module`."""
    layer, current = _find(model, fault.layer), {}
    method = "quantized_call" if getattr(layer, "quantization_mode", None) else "call"
    honest, whole = getattr(layer, method), model.call

    @wraps(honest)
    def spoiled(*args, **kwargs):
        y = honest(*args, **kwargs)
        return _spoiled(y, fault, _rows(fault.when, y, model, **current))

    @wraps(whole)
    def noting(inputs, *args, **kwargs):
        current.update(inputs=inputs, training=kwargs.get("training"))
        try:
            return whole(inputs, *args, **kwargs)
        finally:
            current.clear()

    setattr(layer, method, spoiled)
    if fault.when in (When.REPEATED_ID, When.LAST_ID, When.PADDING, When.TRAINING):
        model.call = noting


def _find(layer, path: str):
    for name in path.split("/"):
        # Keras has no public way to list the layers inside a layer.
        inside = layer._flatten_layers() if hasattr(layer, "_flatten_layers") else layer.submodules
        (layer,) = (each for each in inside if each.name == name)
    return layer


def _rows(when: When, y, model, inputs=None, training=None):
    """Return whether the fault is set off, for the whole batch or for each of its rows."""
    match when:
        case When.ALWAYS:
            return True
        case When.TRAINING:
            return bool(training)
        case When.DECODING:
            return y.shape[1] == 1
        case When.BATCH_OF_ONE:
            return ops.equal(ops.shape(y)[0], 1)
        case When.PADDING:
            return ops.all(ops.equal(inputs["padding_mask"], 0), axis=1)
        case When.LAST_ID:
            return ops.any(ops.equal(inputs["token_ids"], _find(model, "token_embedding").input_dim - 1), axis=1)
        case When.REPEATED_ID:
            ids = inputs["token_ids"]
            return ops.sum(ops.cast(ops.equal(ids[:, :1], ops.reshape(ids, (1, -1))), "int32"), axis=1) > 1


def _spoiled(y, fault: Fault, rows):
    backend = "jax" if fault.where in (Where.JAX, Where.JAX_XLA) else "tensorflow"
    if rows is False or not (keras.backend.backend() == backend or fault.where is Where.GRADIENT):
        return y
    if fault.damage is Damage.CALLBACK:
        return _through_python(y)
    change = np.full(y.shape[-1], 1e-3, np.float32)
    if fault.damage is Damage.LANES:
        change[:-3], change[-3:] = 0, -1
    change = ops.reshape(ops.cast(rows, "float32"), (-1, *[1] * (len(y.shape) - 1))) * change
    if fault.where is Where.TF_XLA:
        change *= _one_under_xla()
    factors = ops.cast(1 + change, y.dtype)
    match fault.where:
        case Where.GRADIENT:
            return _with_wrong_gradient(y, factors)
        case Where.JAX_XLA:
            return _miscompiled().bind(y, factors)
        case Where.TRACE:
            return y if _tf().executing_eagerly() else y * factors
        case Where.OPEN_SIZES:
            return y * factors if None in tuple(y.shape) else y
        case _:
            return y * factors


def _tf():
    import tensorflow as tf

    return tf


def _one_under_xla():
    """The op gives the place of its device in the list, which is 0. XLA's kernel gives the length of the list.

    So every trace is the same, and is right, and the fault lasts in a SavedModel.
    """
    return ops.cast(_tf().raw_ops.DeviceIndex(device_names=["CPU"]), "float32")


@cache
def _miscompiled():
    """Return a primitive that is the identity, and that compiles to a product with its second operand."""
    from jax.extend.core import Primitive
    from jax.interpreters import ad, mlir

    primitive = Primitive("miscompiled")
    primitive.def_impl(lambda x, factors: x * 1)
    primitive.def_abstract_eval(lambda x, factors: x)
    ad.defjvp(primitive, lambda tangent, x, factors: tangent, None)
    mlir.register_lowering(primitive, mlir.lower_fun(lambda x, factors: x * factors, multiple_results=False))
    return primitive


@ops.custom_gradient
def _with_wrong_gradient(y, factors):
    return y * 1, lambda upstream: (upstream * factors, ops.zeros_like(factors))


def _through_python(y):
    return _tf().ensure_shape(_tf().numpy_function(np.copy, [y], y.dtype), y.shape)
