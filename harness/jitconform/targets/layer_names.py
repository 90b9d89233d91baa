"""From TensorFlow's name scopes back to the names of a Keras model's layers."""

import re
from collections.abc import Collection


def of_scope(scope: str, model: str, layers: Collection[str]) -> str:
    """Take off the numbers that make scopes unique, as in `dense_1` for the second use of the layer `dense`.

    Before Keras 3.16 each layer opens its scope twice, so every one has such a number, the model's own included.
    """
    parts = [(part, re.sub(r"_\d+$", "", part)) for part in scope.split("/")]
    are_all_numbered = parts[0][0] != model == parts[0][1]
    return "/".join(
        bare if bare in layers and (are_all_numbered or part not in layers) else part for part, bare in parts
    )


def up_to_a_layer(scope: str, layers: Collection[str]) -> str:
    """Cut a scope after its innermost layer, as `net/dense/BiasAdd` to `net/dense`."""
    parts = scope.split("/")
    # Outside the layers, a scope such as `adam` is kept. One that an op opens, such as `Cast_2`, has a capital.
    outside = 0 if scope[:1].isupper() else 1
    return "/".join(parts[: max((at + 1 for at, part in enumerate(parts) if part in layers), default=outside)])
