"""The templates from which a bug report and its script are written for a framework."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class ReportForm:
    """A project's form for bug reports. `fields` maps each label to a template that `diagnosis.issue` fills in."""

    address: str
    fields: Mapping[str, str]


@dataclass(frozen=True)
class Dialect:
    """A framework's syntax for scripts, as templates for `str.format`. Using a dialect imports no framework."""

    alias: str
    imports: str
    compiler: str
    compiles_eager_ops: bool
    extended_dtype: Callable[[str], str]
    tensor: str
    to_numpy: str
    wide: str
    """The statement that turns 64-bit dtypes on."""
    only_the_cpu: str
    on_gpu: str
    """The context manager that runs ops on the GPU."""
    without_tf32: str
    jit: str
    signature: str
    """The options of `jit` that hide the sizes of the arguments, given their `specs`."""
    spec: str
    eagerly: str
    """The statements that evaluate `call` eagerly and assign its result to `eager`."""
    vectorised: str
    sharded: str
    """The statements that return `function` of its `arguments`, all sharded along `axis`."""
    cpus: str
    """The statement that makes `count` CPU devices."""
    scan: str
    cond: str
    while_loop: str
    derivatives: Mapping[str, str]
    """The statements for each mode, which return the derivatives of `results` by `sources` along `directions`."""
    conjugate: str
    """The call that conjugates a complex gradient. It is empty if the framework has the oracle's convention."""
    form: ReportForm
