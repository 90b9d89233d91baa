"""A jaxpr as a trace that can be imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import takewhile
from typing import Any

import jax
import numpy as np

from jitconform.backends.jax.cuts import outline
from jitconform.backends.jax.importing.derivatives import RuleFinder
from jitconform.backends.jax.importing.interpreter import Interpreter
from jitconform.backends.jax.jaxprs import (
    JAX,
    is_key,
    place_of,
)
from jitconform.model.place import Place
from jitconform.oracle.importing import Importer
from jitconform.oracle.noting import Site
from jitconform.oracle.pieces.cuts import Outline
from jitconform.program.namespace import Value


@dataclass(frozen=True)
class JaxTrace:
    jaxpr: Any
    """The closed jaxpr, which takes the call's arrays."""
    paths: Sequence[str]
    """The paths of the results, which come first among the jaxpr's outputs."""
    state: Sequence[str]
    """The names of the other outputs, which hold the state that the call left in its arguments."""
    refs: Mapping[str, Any]
    platform: str
    """The platform that the jaxpr is compiled for, "cpu" or "gpu"."""
    has_fixed_draws = False
    draws_as_eagerly = True

    def __call__(self, xp: Importer, arrays: Sequence[Value]) -> tuple[dict[str, Any], dict[str, Any]]:
        interpreter = (Interpreter if xp.rules is None else RuleFinder)(xp, self.platform)
        outputs = (
            xp.asarray(np.array(jax.random.key_data(x))) if is_key(x) else x
            for x in interpreter.run(self.jaxpr, arrays)
        )
        results, state = (dict(zip(names, outputs, strict=False)) for names in (self.paths, self.state))
        return results, state | {name: interpreter.constant(ref).value for name, ref in self.refs.items()}

    @cached_property
    def outline(self) -> Outline:
        return outline(self.jaxpr)

    def describe(self, site: Site) -> tuple[str, Place]:
        return site[-1].primitive.name, reduce(lambda call, inner: inner.inside(call), map(place_of, site))

    def functions_at(self, site: Site) -> Sequence[str]:
        names = []
        for equation in site:
            frames = traceback.frames if (traceback := equation.source_info.traceback) else ()
            # Stop at the first frame outside JAX: a cached trace keeps the frames of the function's first call.
            in_jax = takewhile(lambda frame: frame.file_name.startswith(JAX), frames)
            names += [*reversed([frame.function_name for frame in in_jax]), equation.params.get("name") or ""]
        return names
