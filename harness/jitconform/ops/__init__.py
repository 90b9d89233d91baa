"""The catalogue: every op that a portable function can use, defined once.

Each op has a NumPy reference, a call in each framework, a derivative, test inputs and a budget, which is the tolerance
for each element of its result.
"""

import pkgutil
from importlib import import_module

from jitconform.ops import calculus, families
from jitconform.ops.op import Op
from jitconform.ops.transposes import TRANSPOSED

_MODULES = {m.name: import_module(f"{families.__name__}.{m.name}") for m in pkgutil.iter_modules(families.__path__)}

FAMILIES: dict[str, list[Op]] = {name: module.OPS for name, module in _MODULES.items()}
CATALOGUE = {op.name: op for family in FAMILIES.values() for op in family}

_CALCULUS = [op for module in _MODULES.values() for op in getattr(module, "CALCULUS", ())]
WITH_CALCULUS = CATALOGUE | {op.name: op for op in (*calculus.OPS, *_CALCULUS, TRANSPOSED)}
"""The ops that derivatives are written in: the catalogue, and some ops that only the oracle runs."""
