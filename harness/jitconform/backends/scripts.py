"""How a script for a bug report is written in a framework."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class ReportForm:
    """A project's form for bug reports: the text for each label, over the fields of `diagnosis.issue`."""

    address: str
    fields: Mapping[str, str]


@dataclass(frozen=True)
class Dialect:
    """How scripts are written in a framework. Using it imports none. Its strings are templates for `str.format`."""

    alias: str
    imports: str
    compiler: str
    compiles_eager_ops: bool
    extended_dtype: Callable[[str], str]
    tensor: str
    to_numpy: str
    wide: str
    """Turns 64-bit dtypes on."""
    only_the_cpu: str
    on_gpu: str
    """A scope."""
    without_tf32: str
    jit: str
    signature: str
    """Options of `jit` that hide the sizes of these `specs`."""
    spec: str
    eagerly: str
    """Statements around an indented or plain `call`, which set `eager`."""
    vectorised: str
    sharded: str
    """Statements that return `function` of its `arguments`, all split along `axis`."""
    cpus: str
    """Makes `count` CPU devices."""
    scan: str
    cond: str
    while_loop: str
    derivatives: Mapping[str, str]
    """By mode: statements that return a list, from `function`, its `sources` and their `directions`."""
    conjugate: str
    """Empty unless its complex gradients are the conjugates of those that the oracle has."""
    form: ReportForm
