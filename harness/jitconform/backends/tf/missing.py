"""How TensorFlow says that it has no such op, or no such derivative, for a dtype."""

import re

_WORDINGS = (
    r"Cast \w+ to \w+ is not supported",
    "Could not find device for node",
    "not in (the )?list of allowed values",
    "No OpKernel was registered to support Op",
    "No WhereOp available for",
    "The input data type is not supported",
    "cannot compute InTopKV2 as input #0",
    "RFFT requires tf.float32 or tf.float64",
    "'tensor' must have dtype float32, float64, complex64, or complex128",
    "cannot access local variable 'out_dtype'",  # tf.linalg.eig on 16 bits, in TensorFlow 2.20
    "CPU implementations do not yet support dilation rates",
    "Gradients for grouped convolutions are not supported",
    "gradient registry has no entry",
    "No gradient defined for operation",
)


def says_missing(message: str) -> bool:
    return bool(re.search("|".join(_WORDINGS), message))
