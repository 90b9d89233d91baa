"""Each built-in loss, with its gradient; with weights and a mask; and in mixed precision."""

import numpy as np

import jitconform as jc

from ..frameworks import needs_tensorflow
from .ports import keras_under, port

pytestmark = needs_tensorflow

SCORES, SHARES = jc.floats(6, 4, scale=2), jc.floats(6, 4, low=0.02, high=0.98)
CLASSES = np.int32([2, 0, 3, 3, 1, 0])
ONE_HOT = np.eye(4, dtype=np.float32)[CLASSES]
# A weight of zero is how a mask reaches a loss.
WEIGHTS = np.float32([1, 0, 2, 0.5, 0, 1])
LOGITS = {"from_logits": True}

# Labels, predictions and options.
LOSSES = {
    **dict.fromkeys(("MeanSquaredError", "MeanAbsoluteError", "Huber", "LogCosh"), (SCORES, SCORES, {})),
    **dict.fromkeys(("MeanAbsolutePercentageError", "CosineSimilarity"), (SCORES, SCORES, {})),
    **dict.fromkeys(("MeanSquaredLogarithmicError", "Poisson", "KLDivergence"), (SHARES, SHARES, {})),
    **dict.fromkeys(("Hinge", "SquaredHinge", "CategoricalHinge"), (ONE_HOT, SCORES, {})),
    **dict.fromkeys(("Dice", "Tversky"), (ONE_HOT, SHARES, {"axis": -1})),
    **dict.fromkeys(("BinaryCrossentropy", "CategoricalCrossentropy"), (ONE_HOT, SCORES, LOGITS)),
    **dict.fromkeys(("BinaryFocalCrossentropy", "CategoricalFocalCrossentropy"), (ONE_HOT, SCORES, LOGITS)),
    "SparseCategoricalCrossentropy": (CLASSES, SCORES, LOGITS | {"ignore_class": 3}),
    "SparseCategoricalFocalCrossentropy": (CLASSES, SCORES, LOGITS),
    "CategoricalGeneralizedCrossEntropy": (CLASSES, SHARES, {}),
    "Circle": (CLASSES, jc.floats(6, 4, scale=0.2), {}),
    "CTC": (np.int32([[1, 2], [3, 3], [2, 0], [1, 1], [3, 1], [2, 2]]), jc.floats(6, 5, 4), {}),
}


def loss(name, mode):
    labels, predictions, options = LOSSES[name]

    def call(keras, made, labels, predictions):
        if mode == "mixed":
            return made(labels, keras.ops.cast(predictions, "bfloat16"))
        return made(labels, predictions, keras.ops.array(WEIGHTS) if mode == "weighted" else None)

    return port(
        lambda keras: getattr(keras.losses, name)(**options),
        call,
        (labels, predictions),
        wrt=[1],
        checks=("values", "gradients") if mode == "plain" else "values",
        depth="default" if (name, mode) == ("SparseCategoricalCrossentropy", "plain") else "full",
    )


losses = {(name, mode): loss(name, mode) for name in LOSSES for mode in ("plain", "weighted", "mixed")}


@jc.behaviour(frameworks=["tf"], devices=["cpu"])
def every_loss_is_checked(backend):
    with keras_under("tensorflow") as keras:
        every = {name for name, each in vars(keras.losses).items() if isinstance(each, type)}
    assert every - {"Loss"} <= LOSSES.keys()
