"""The attributes of a node that its mapping must read. If the mapping leaves one unread, the mapping is not used.

So an attribute that a new TensorFlow adds is never ignored: it shows as a gap, which is the result's note of something
that the check left out or replaced. An attribute at its default is harmless, since TensorFlow promises that a new
attribute's default keeps the op as it was.
"""

from collections.abc import Collection, Mapping
from typing import Any

_SCATTERS = [
    f"{op}{how}" for op in ("TensorScatter", "ResourceScatterNd") for how in ("Add", "Max", "Min", "Sub", "Update")
]
_NEED_NO_READING = (
    # These choose between kernels, schedules or devices.
    "config config_proto executor_type grad_a grad_b grad_x grad_y parallel_iterations use_cudnn_on_gpu use_locking",
    "TridiagonalSolve.partial_pivoting XlaSharding.sharding XlaSharding.unspecified_dims",
    "XlaCallModule.use_shardy_partitioner",
    # These repeat what the values themselves say.
    "output_shapes EmptyTensorList.element_dtype EnsureShape.shape FakeParam.shape PlaceholderWithDefault.shape",
    "TensorListReserve.element_dtype TensorListStack.num_elements XlaCallModule.Sout",
    # These decide only whether the op raises, and with which words.
    "message validate_indices validate_shape TensorListSetItem.resize_if_index_out_of_bounds",
    "XlaCallModule.disabled_checks",
    # A scatter that returns has dropped its bad indices, under any policy.
    *(f"{op}.bad_indices_policy" for op in (*_SCATTERS, "ScatterNd")),
    # These are for the debugger.
    "circular_buffer_size debug_urls op_name output_slot tensor_debug_mode tfdbg_context_id tfdbg_run_id",
    # These align several diagonals, and only single ones are mapped.
    "MatrixDiagPartV3.align MatrixDiagV3.align MatrixSetDiagV3.align",
    # When these are off the result is unspecified, and XLA gives the same result as when they are on.
    "Empty.init TopKV2.sorted",
    # `exported.py` interprets the module itself, and borrows the op if it calls back or has another calling convention.
    "XlaCallModule.function_list XlaCallModule.module XlaCallModule.platforms XlaCallModule.version",
)
INERT = frozenset(" ".join(_NEED_NO_READING).split())
"""The attributes that no mapping has to read. A bare name applies to every op, and `Op.attribute` to one op."""

_options: dict[str, Mapping[str, Any]] = {}


def ignored(op: Any, read: Collection[str]) -> list[str]:
    """Return the op's attributes that may change its values, are not at their default, and were not read."""
    if op.type not in _options:
        _options[op.type] = options_of(op.op_def)
    unread = {name: default for name, default in _options[op.type].items() if name not in read}
    given = op.node_def.attr if unread else {}
    return [name for name, default in unread.items() if name in given and given[name] != default]


def options_of(definition: Any) -> Mapping[str, Any]:
    """Return the defaults of the attributes that may change an op's values.

    Attributes that give the dtypes or the number of operands and results are left out: the interpreter knows those.
    """
    arguments = (*definition.input_arg, *definition.output_arg)
    signature = {name for each in arguments for name in (each.type_attr, each.number_attr, each.type_list_attr)}
    return {
        each.name: each.default_value
        for each in definition.attr
        if each.name not in signature and INERT.isdisjoint((each.name, f"{definition.name}.{each.name}"))
    }
