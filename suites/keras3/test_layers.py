"""Each built-in layer: in inference, and where it has the notion in training, with a mask and in mixed precision."""

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import needs_tensorflow
from .ports import POOL, cut_from, keras_under, port

# Keras warns that a recurrent layer does not pass its mask on. Here no layer follows.
pytestmark = [needs_tensorflow, pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")]

ROWS, STEPS = jc.floats(6, 4), jc.floats(3, 5, 4)
GRIDS = {1: STEPS, 2: jc.floats(2, 5, 6, 2), 3: jc.floats(2, 3, 4, 5, 2)}
PICTURES = jc.floats(2, 8, 8, 3, low=0, high=255)
TOKENS = np.int32([[3, 1, 4, 1, 0], [5, 0, 2, 6, 5]])
MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 1, 0, 1, 1]], bool)

MODES = {
    "inference": {},
    "training": {"training": True},
    "masked": {"mask": MASK},
    "mixed": {},
}
AT_THE_DEFAULT_DEPTH = {
    ("Dense", "mixed"),
    ("BatchNormalization", "training"),
    ("Dropout", "training"),
    ("GRU", "masked"),
    ("MultiHeadAttention", "inference"),
}

layers = {}


def layer(name, inputs, *arguments, also="", mask=None, gradients=True, frameworks=None, allow=(), **options):
    """Declare its cases.

    Args:
        inputs: What it is called on. A tuple is several arguments.
        arguments: Those of its class. A function among them is called with `keras.layers`, and makes an inner layer.
        also: Its modes besides inference.
        mask: How it is given its mask, if not as `mask`.
    """
    inputs = inputs if isinstance(inputs, tuple) else (inputs,)
    for mode in ("inference", *also.split()):
        keywords = mask if mode == "masked" and mask else MODES[mode]

        def make(keras, mode=mode):
            def symbolic(x):
                return keras.KerasTensor(x.shape, "int32" if x is TOKENS else "float32")

            keras.config.set_dtype_policy("mixed_bfloat16" if mode == "mixed" else "float32")
            keras.utils.set_random_seed(0)
            try:
                inner = [each(keras.layers) if callable(each) else each for each in arguments]
                made = getattr(keras.layers, name)(*inner, **options)
                made(*keras.tree.map_structure(symbolic, inputs))
            finally:
                keras.config.set_dtype_policy("float32")
            return made

        def call(keras, made, inputs, pool, keywords=keywords):
            given = keras.tree.map_structure(lambda x: keras.ops.array(x) if x is MASK else x, keywords)
            with keras.StatelessScope(weights := cut_from(pool, keras, made.weights)) as scope:
                result = made(*inputs, **given)
            return result, [scope.get_current_value(each) for each, _ in weights if not each.trainable]

        checks = ("values", "gradients") if gradients and mode != "mixed" else "values"
        depth = "default" if (name, mode) in AT_THE_DEFAULT_DEPTH else "full"
        settings = {"checks": checks, "frameworks": frameworks, "allow": allow, "depth": depth}
        layers[name, mode] = port(make, call, (inputs, POOL), **settings)


# Products and activations
layer("Dense", ROWS, 3, activation="gelu", also="mixed")
layer("TernaryDense", ROWS, 3, also="mixed")
layer("EinsumDense", STEPS, "abc,cde->abde", (5, 2, 3), bias_axes="e", also="mixed")
layer("Embedding", TOKENS, 7, 3, mask_zero=True, also="mixed")
layer("ReversibleEmbedding", TOKENS, 7, 3, also="mixed")
layer("Activation", ROWS, "silu", also="mixed")
layer("ReLU", ROWS, max_value=1.0, negative_slope=0.25, threshold=0.5, also="mixed")
layer("Softmax", jc.floats(3, 5), also="masked mixed")
for name in ("ELU", "LeakyReLU", "PReLU"):
    layer(name, ROWS, also="mixed")

# Windows
for rank, grid in GRIDS.items():
    layer(f"Conv{rank}D", grid, 3, 2, strides=2, padding="same", also="mixed")
    layer(f"Conv{rank}DTranspose", grid, 2, 3, strides=2, padding="same", also="mixed")
    for kind in ("Average", "Max"):
        layer(f"{kind}Pooling{rank}D", grid, 3, 2, "same", also="mixed")
        layer(f"Adaptive{kind}Pooling{rank}D", jc.floats(1, *[7] * rank, 1), 5, also="mixed")
        layer(f"Global{kind}Pooling{rank}D", grid, also="mixed" + " masked" * (kind == "Average" and rank == 1))
    layer(f"Cropping{rank}D", grid, 1)
    layer(f"ZeroPadding{rank}D", grid, 2)
    layer(f"UpSampling{rank}D", grid, 2, **{"interpolation": "bilinear"} if rank == 2 else {})
    layer(f"SpatialDropout{rank}D", grid, 0.25, also="training")
    layer(f"ConvLSTM{rank}D", jc.floats(3, 5, *[3] * rank, 1), 1, 2, also="mixed")
for rank in (1, 2):
    layer(f"DepthwiseConv{rank}D", GRIDS[rank], 2, depth_multiplier=2, dilation_rate=2, also="mixed")
    layer(f"SeparableConv{rank}D", GRIDS[rank], 3, 2, depth_multiplier=2, padding="same", also="mixed")

# Normalisation and noise
layer("BatchNormalization", STEPS, also="training masked mixed", mask={"mask": MASK, "training": True})
layer("GroupNormalization", GRIDS[1], 2, also="mixed")
layer("SpectralNormalization", ROWS, lambda k: k.Dense(3), also="training mixed")
for name in ("LayerNormalization", "RMSNormalization", "UnitNormalization"):
    layer(name, STEPS, also="mixed")
for name in ("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise"):
    layer(name, ROWS, 0.25, also="training")

# Sequences
for name in ("SimpleRNN", "GRU", "LSTM"):
    layer(name, STEPS, 3, return_sequences=True, return_state=True, dropout=0.25, also="training masked mixed")
    layer(f"{name}Cell", (ROWS, [jc.floats(6, 3)] * (1 + (name == "LSTM"))), 3, also="mixed")
layer("RNN", STEPS, lambda k: k.GRUCell(3, reset_after=False), go_backwards=True, also="masked")
layer("StackedRNNCells", (ROWS, [jc.floats(6, 3)] * 2), lambda k: [k.SimpleRNNCell(3), k.GRUCell(3)])
layer("Bidirectional", STEPS, lambda k: k.LSTM(2, return_sequences=True), also="masked mixed")
layer("TimeDistributed", STEPS, lambda k: k.Dense(3), also="masked")
for name in ("Attention", "AdditiveAttention"):
    layer(name, [STEPS, STEPS], use_scale=True, dropout=0.25, also="training masked mixed", mask={"mask": [MASK, MASK]})
for name, sizes in (("MultiHeadAttention", (2, 3)), ("GroupQueryAttention", (3, 4, 2))):
    masks = {"query_mask": MASK, "value_mask": MASK, "use_causal_mask": True}
    layer(name, (STEPS, STEPS), *sizes, dropout=0.25, also="training masked mixed", mask=masks)

# Joining and moving
for name in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate"):
    layer(name, [ROWS, ROWS], also="mixed")
layer("Dot", [STEPS, STEPS], 2, normalize=True, also="mixed")
layer("Permute", STEPS, (2, 1))
layer("Reshape", STEPS, (2, -1))
layer("RepeatVector", ROWS, 3)
layer("Lambda", ROWS, lambda _: abs)
layer("Masking", np.float32([[[1, 2], [0, 0], [0, 3]]]))
for name in ("Flatten", "Identity", "ActivityRegularization"):
    layer(name, STEPS)

# Preprocessing
layer("Rescaling", PICTURES, 1 / 128, -1.0)
layer("Normalization", ROWS, mean=[0.0, 1, 2, 3], variance=[0.5, 1, 2, 4])
layer("Resizing", PICTURES, 5, 11)
layer("CenterCrop", PICTURES, 5, 4)
layer("Pipeline", PICTURES, lambda k: [k.CenterCrop(4, 4), k.Rescaling(0.5)])
layer("Discretization", ROWS, [-1.0, 0.0, 0.5], gradients=False)
layer("CategoryEncoding", TOKENS, 7, "count", gradients=False)
layer("MelSpectrogram", jc.floats(2, 96), 32, 16, num_mel_bins=4, gradients=False)
layer("STFTSpectrogram", jc.floats(2, 48, 1), frame_length=16, frame_step=8, gradients=False)

AUGMENTATIONS = {
    **dict.fromkeys(("AutoContrast", "ContrastLimitedAdaptiveHistogramEqualization", "CutMix", "MixUp"), ()),
    **dict.fromkeys(("RandomElasticTransform", "RandomErasing"), ()),
    **dict.fromkeys(("RandomFlip", "RandomGaussianBlur", "RandomGrayscale", "RandomInvert", "RandomPerspective"), ()),
    **dict.fromkeys(("RandomBrightness", "RandomColorDegeneration", "RandomContrast", "RandomHue"), (0.25,)),
    **dict.fromkeys(("RandomRotation", "RandomSaturation", "RandomSharpness", "RandomZoom", "Solarization"), (0.25,)),
    **dict.fromkeys(("RandomShear", "RandomTranslation"), (0.25, 0.25)),
    "Mosaic": (),
    "RandomColorJitter": ((0, 255), 0.25, 0.25),
    "RandomCrop": (5, 4),
    "RandomPosterization": (4,),
    # With their defaults, these take minutes to compile or to run eagerly.
    "AugMix": ((0, 255), 1, 1, 0.3, 1.0, False),
    "Equalization": ((0, 255), 8),
    "RandAugment": ((0, 255), 1),
}
for name, arguments in AUGMENTATIONS.items():
    # Even so, JAX takes over a minute for the eager run of two of them.
    frameworks = "tf" if name in ("AugMix", "RandAugment") else None
    # Only uniform and normal draws can be made the same under both backends, and these layers draw others.
    allow = "little-judged" if name in ("CutMix", "MixUp", "Mosaic", "RandomPosterization") else ()
    layer(name, PICTURES, *arguments, also="training", gradients=False, frameworks=frameworks, allow=allow)
    # In inference it hands its input back.
    del layers[name, "inference"]

LEFT_OUT = {
    "a base class, or no computation": ("InputLayer", "Layer", "Wrapper"),
    "it wraps another framework's code": ("FlaxLayer", "JaxLayer", "TFSMLayer", "TorchModuleWrapper"),
    "it needs TensorFlow's strings or tables, which XLA lacks": (
        *("HashedCrossing", "Hashing", "IntegerLookup", "StringLookup", "TextVectorization"),
    ),
    "it only pads boxes, and computes nothing on arrays": ("MaxNumBoundingBoxes",),
}


@jc.behaviour(frameworks=["tf"], devices=["cpu"])
def every_layer_is_checked_or_has_a_reason(backend):
    with keras_under("tensorflow") as keras:
        every = {each for each in vars(keras.layers).values() if isinstance(each, type)}
        named = [*(name for name, _ in layers), *(name for names in LEFT_OUT.values() for name in names)]
        missing = every - {getattr(keras.layers, name, None) for name in named}
        assert not [each.__name__ for each in missing if issubclass(each, keras.Layer)]


@jc.behaviour
@pytest.mark.jit_depth("full")
@pytest.mark.parametrize("rank", GRIDS)
def a_convolutional_lstm_skips_masked_steps(backend, rank):
    """As a case, a layer that raises eagerly too would count as the case's own mistake."""
    x = np.random.default_rng(0).normal(size=(3, 5, *[3] * rank, 1)).astype(np.float32)
    with keras_under(backend.pick(tf="tensorflow", jax="jax")) as keras:
        lstm = getattr(keras.layers, f"ConvLSTM{rank}D")(1, 2)
        right = [lstm(row[None, kept])[0] for row, kept in zip(x, MASK, strict=True)]
        try:
            got = backend.jit(lambda x, mask: lstm(x, mask=mask))(x, MASK)
        except ValueError as error:
            pytest.fail(f"it raises ValueError: {' '.join(str(error).split())}")
    np.testing.assert_allclose(got, right, atol=1e-5)
