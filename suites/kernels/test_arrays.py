"""TensorFlow's older and rarer kernels for arrays, which SavedModels still hold. Each is held to its eager kernel."""

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import tf

pytestmark = pytest.mark.jit_depth("default")

X, SQUARES, IMAGES, VOLUMES = jc.floats(5, 4), jc.floats(2, 4, 4), jc.floats(4, 4, 6, 3), jc.floats(1, 4, 4, 2, 2)
CHANNELS, POSITIVE = jc.floats(3), jc.floats(3, low=0.5, high=2)
SEGMENTS, ROWS = np.int32([0, 0, 1, 2, 2]), np.int32([4, 0, 0, 2])


def kernel(op, results=None, **given):
    """The generators and arrays among `given` are arguments, and the rest constants. It keeps the first `results`."""
    arrays = {name: x for name, x in given.items() if hasattr(x, "shape")}

    def call(**tensors):
        made = getattr(tf.raw_ops, op)(**given | tensors)
        return list(made[:results]) if isinstance(made, tuple | list) else made

    call.__name__ = op
    return jc.case(tf=call, kwargs=arrays, checks="values", dtypes=None if _all_given(arrays) else "float32")


def _all_given(arrays):
    return all(isinstance(x, np.ndarray) for x in arrays.values())


arithmetic = [
    kernel("Add", x=X, y=jc.floats(4)),
    kernel("Div", x=X, y=X),
    kernel("Mod", x=X, y=X),
    kernel("Inv", x=X),
    kernel("ApproximateEqual", x=X, y=X, tolerance=0.5),
    kernel("BiasAddV1", value=IMAGES, bias=CHANNELS),
    kernel("BatchMatMul", x=SQUARES, y=SQUARES, adj_y=True),
    kernel("BatchMatMulV3", x=SQUARES, y=jc.floats(4, 3), Tout="float32"),
    kernel("SparseMatMul", a=X, b=X, transpose_a=True, a_is_sparse=True),
    kernel("EuclideanNorm", input=X, axis=[1]),
    kernel("LinSpace", start=jc.floats(), stop=jc.floats(), num=7),
    kernel("RandomGammaGrad", alpha=POSITIVE, sample=POSITIVE),
    kernel("EluGrad", gradients=X, outputs=X),
    kernel("SeluGrad", gradients=X, outputs=X),
    kernel("Conv", input=IMAGES, filter=jc.floats(2, 3, 3, 2), strides=[1, 2, 1, 1], padding="SAME"),
    *(kernel(f"Segment{f}V2", data=X, segment_ids=SEGMENTS, num_segments=3) for f in ("Sum", "Prod", "Max", "Min")),
    kernel("Bincount", arr=ROWS, size=5, weights=jc.floats(4)),
]

moving = [
    kernel("Gather", params=X, indices=ROWS),
    kernel("Reverse", tensor=X, dims=[True, False]),
    kernel("Snapshot", input=X),
    kernel("PreventGradient", input=X),
    kernel("PlaceholderWithDefault", input=X, shape=[None, 4]),
    kernel("SpaceToBatch", input=IMAGES, paddings=[[1, 1], [0, 2]], block_size=2),
    kernel("BatchToSpace", input=IMAGES, crops=[[1, 0], [0, 2]], block_size=2),
    kernel("TensorScatterSub", tensor=X, indices=ROWS[:, None], updates=jc.floats(4, 4)),
    kernel(
        "SparseToDense", sparse_indices=np.int32([1, 2, 5]), output_shape=[7], sparse_values=CHANNELS, default_value=2.0
    ),
    kernel("Diag", diagonal=CHANNELS),
    kernel("DiagPart", input=jc.floats(4, 4)),
    kernel("MatrixDiag", diagonal=X),
    kernel("MatrixDiagV2", diagonal=X, k=1, num_rows=-1, num_cols=-1, padding_value=2.0),
    kernel("MatrixDiagPart", input=SQUARES),
    kernel("MatrixDiagPartV2", input=SQUARES, k=[-1, 1], padding_value=2.0),
    kernel("MatrixSetDiag", input=SQUARES, diagonal=jc.floats(2, 4)),
    kernel("MatrixSetDiagV2", input=SQUARES, diagonal=jc.floats(2, 3), k=-1),
    kernel("UniqueV2", x=np.int32([3, 1, 3, 7, 1]), axis=[0]),
]

shapes = [
    kernel("OnesLike", x=X),
    kernel("Rank", input=X),
    kernel("ToBool", input=jc.floats()),
    kernel("Empty", shape=[2, 3], dtype="float32", init=True),
    kernel("BroadcastArgs", s0=[4, 1, 3], s1=[5, 1]),
    kernel("UnravelIndex", indices=np.int32([0, 7, 23]), dims=[2, 3, 4]),
    kernel("DataFormatDimMap", x=np.int32([-4, -1, 0, 1, 2, 3])),
    kernel("DataFormatVecPermute", x=np.int32([7, 8, 9, 10])),
]

WINDOW = {"ksize": [1, 2, 3, 1], "strides": [1, 2, 3, 1], "padding": "VALID"}
CUBE = {"ksize": [1, 2, 2, 2, 1], "strides": [1, 2, 2, 2, 1], "padding": "VALID"}


def of_a_pool(op, x, cotangent, **window):
    """These kernels find the maxima by their values, so they need the pool's true result."""

    def call(x, grad):
        pool = tf.nn.max_pool3d if len(x.shape) == 5 else tf.nn.max_pool2d
        return getattr(tf.raw_ops, op)(orig_input=x, orig_output=pool(x, **window), grad=grad, **window)

    call.__name__ = op
    return jc.case(tf=call, args=(x, cotangent), checks="values", dtypes="float32")


pooling = [
    kernel("MaxPoolV2", input=IMAGES, **WINDOW),
    kernel("AvgPool3DGrad", orig_input_shape=list(VOLUMES.shape), grad=jc.floats(1, 2, 2, 1, 2), **CUBE),
    of_a_pool("MaxPoolGradV2", IMAGES, jc.floats(4, 2, 2, 3), **WINDOW),
    of_a_pool("MaxPoolGradGrad", IMAGES, IMAGES, **WINDOW),
    of_a_pool("MaxPoolGradGradV2", IMAGES, IMAGES, **WINDOW),
    of_a_pool("MaxPool3DGrad", VOLUMES, jc.floats(1, 2, 2, 1, 2), **CUBE),
    of_a_pool("MaxPool3DGradGrad", VOLUMES, VOLUMES, **CUBE),
]

ONE = jc.floats(1, 2, 3, 1)
# In this one window, the maximum comes after a value that is the same in bfloat16, or after one that is not.
pool_of_close_values = {
    name: of_a_pool("MaxPoolGradGrad", np.float32([1, top, 0, 0, 0, 0]).reshape(ONE.shape), ONE, **WINDOW)
    for name, top in (("tied_in_bfloat16", 1.001), ("apart_in_bfloat16", 1.01))
}

# The later results are scratch space, which each device fills in its own way.
NORM = {"x": IMAGES, "scale": CHANNELS, "is_training": False}
normalising = [
    *(kernel(f"FusedBatchNorm{v}", 1, offset=CHANNELS, mean=CHANNELS, variance=POSITIVE, **NORM) for v in ("", "V2")),
    *(
        kernel(
            f"FusedBatchNormGrad{v}", 3, y_backprop=IMAGES, reserve_space_1=CHANNELS, reserve_space_2=POSITIVE, **NORM
        )
        for v in ("", "V2")
    ),
]

LIMITS = {"min": np.float32(-1.1), "max": np.float32(1.45)}
PER_CHANNEL = {"min": np.float32([-1.1, -0.5, 0, -2]), "max": np.float32([1.45, 0.77, 2.55, 0.55])}
RANGE = {"input": X, "input_min": -1.27, "input_max": 1.27}
quantising = [
    kernel("FakeQuantWithMinMaxArgs", inputs=X, min=-1.1, max=1.45),
    kernel("FakeQuantWithMinMaxArgsGradient", gradients=X, inputs=X, min=-1.1, max=1.45),
    kernel("FakeQuantWithMinMaxVars", inputs=X, **LIMITS),
    kernel("FakeQuantWithMinMaxVarsGradient", gradients=X, inputs=X, **LIMITS),
    kernel("FakeQuantWithMinMaxVarsPerChannel", inputs=X, **PER_CHANNEL),
    kernel("FakeQuantWithMinMaxVarsPerChannelGradient", gradients=X, inputs=X, **PER_CHANNEL),
    kernel("QuantizeAndDequantizeV2", range_given=True, **RANGE),
    kernel("QuantizeAndDequantizeV3", num_bits=8, **RANGE),
    kernel("QuantizeAndDequantizeV4", range_given=True, **RANGE),
]

BOXES = {
    "boxes": np.float32([[0, 0, 2, 2], [0, 0.2, 2, 2.2], [3, 3, 4, 5], [1.5, 1.5, 3.5, 3.5], [3, 3.1, 4, 5]]),
    "scores": jc.floats(5, low=0.1, high=1),
    "max_output_size": 3,
    "iou_threshold": 0.5,
    "score_threshold": 0.0,
}
boxes = [kernel("NonMaxSuppressionV3", **BOXES), kernel("NonMaxSuppressionV4", pad_to_max_output_size=True, **BOXES)]


def rearranged(x):
    rows = tf.TensorArray(x.dtype, 2, element_shape=(2, 4)).split(x, [2, 2])
    return rows.concat(), rows.gather([1, 1, 0])


tensor_lists = jc.case(tf=rearranged, args=(jc.floats(4, 4),), checks="values", dtypes="float32")
