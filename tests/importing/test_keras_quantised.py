"""Keras's quantised layers have surrogate gradients on purpose, and its float8 ones have none eagerly."""

import numpy as np
import pytest
from jitconform_suites.keras3.ports import keras_under

import jitconform as jc

X = np.float32([[0.3, -1.2, 0.7], [1.1, 0.4, -0.6]])


@pytest.mark.parametrize(("framework", "mode"), [("tf", "float8"), ("tf", "int8"), ("jax", "int8")])
def test_a_quantised_layers_gradient_is_held_to_its_own_trace_with_a_caveat(framework, mode):
    with keras_under("tensorflow" if framework == "tf" else "jax") as keras:
        layer = keras.layers.Dense(2, kernel_initializer=keras.initializers.GlorotUniform(0))
        layer.build(X.shape)
        layer.quantize(mode)
        (result,) = jc.check(**{framework: lambda x: layer(x)}, args=(X,), checks="gradients").results
    assert result.ok and result.elements and "surrogate gradient by design" in result.weaker


@pytest.mark.parametrize("framework", ["tf", "jax"])
def test_a_surrogate_of_the_users_still_fails(framework):
    with keras_under("tensorflow" if framework == "tf" else "jax") as keras:

        @keras.ops.custom_gradient
        def doubled(x):
            return 2 * x, lambda upstream: upstream

        layer = keras.layers.Activation(doubled)
        (result,) = jc.check(**{framework: lambda x: layer(x)}, args=(X,), checks="gradients").results
    assert result.outcome == "diverges" and result.blame == "rule"
    assert result.caveats == ("custom-derivative",) and layer.name in result.gaps[-1].place.scope
