"""Two steps of each built-in optimizer, on a matrix and a vector."""

import numpy as np

import jitconform as jc

from ..frameworks import needs_tensorflow
from .ports import keras_under, port

pytestmark = needs_tensorflow

WEIGHTS = [jc.floats(4, 3), jc.floats(3)]
DECAYED = {"learning_rate": 0.125, "weight_decay": 0.25, "global_clipnorm": 2.0}

OPTIMIZERS = {
    **dict.fromkeys(("Adadelta", "Adafactor", "Adagrad", "AdamW", "Adamax", "Ftrl", "Lamb", "Lion"), DECAYED),
    **dict.fromkeys(("Muon", "Nadam", "ScheduleFreeAdamW"), DECAYED),
    "Adam": DECAYED | {"amsgrad": True},
    "RMSprop": DECAYED | {"centered": True, "momentum": 0.5},
    "SGD": DECAYED | {"momentum": 0.5, "nesterov": True, "use_ema": True},
}
WRAPPERS = {
    "LossScaleOptimizer": lambda k: k.LossScaleOptimizer(k.SGD(0.125), initial_scale=4.0, dynamic_growth_steps=1),
    "MultiOptimizer": lambda k: k.MultiOptimizer(k.OptimizerMap(k.SGD(0.125), {".*matrix.*": k.Adam(0.125)})),
}


def optimizer(name):
    def make(keras):
        k = keras.optimizers
        made = WRAPPERS[name](k) if name in WRAPPERS else getattr(k, name)(**OPTIMIZERS[name])
        names = ("matrix", "vector")
        weights = [keras.Variable(np.zeros(x.shape, np.float32), name=n) for x, n in zip(WEIGHTS, names, strict=True)]
        made.build(weights)
        return made, weights

    def call(keras, built, values, steps):
        made, weights = built
        if keras.backend.backend() == "jax":
            state = [each.value for each in made.variables]
            for gradients in steps:
                values, state = made.stateless_apply(state, gradients, values)
            return list(values)
        # The TensorFlow backend has no stateless form. The check puts the variables back.
        for variable, value in zip(weights, values, strict=True):
            variable.assign(value)
        for gradients in steps:
            made.apply(gradients, weights)
        return [keras.ops.convert_to_tensor(each.value) for each in weights]

    depth = "default" if name == "Adam" else "full"
    return port(make, call, (WEIGHTS, [WEIGHTS, WEIGHTS]), checks="values", depth=depth)


optimizers = {name: optimizer(name) for name in OPTIMIZERS | WRAPPERS}


@jc.behaviour(frameworks=["tf"], devices=["cpu"])
def every_optimizer_is_checked(backend):
    with keras_under("tensorflow") as keras:
        every = {name for name, each in vars(keras.optimizers).items() if isinstance(each, type)}
        assert {name for name in every if issubclass(getattr(keras.optimizers, name), keras.Optimizer)} <= {
            "Optimizer",
            *optimizers,
        }
