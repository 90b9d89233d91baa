"""Compiler faults deep inside a model: planted ones, which must be put on their line, and those of the ledger."""

import linecache
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from unittest import mock

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import tensorflow as tf
from jax.extend.core import Primitive
from jax.interpreters import mlir

import jitconform as jc
from jitconform import backends, checks
from jitconform.backends.tf.importing.interpreter import Interpreter
from jitconform.model import dtypes
from jitconform.model.case import PortableCase
from jitconform.plugin.items import id_of, labelled

from . import hiding

BLOCKS, LENGTH, WIDTH = 8, 128, 128
_MARK = "miscompiled"
_miscompiled = Primitive(_MARK)
"""Eagerly, and so to the oracle, it multiplies by one. Compiled, it multiplies by its second operand."""
_miscompiled.def_impl(lambda x, factors: x * 1)
_miscompiled.def_abstract_eval(lambda x, factors: x)
mlir.register_lowering(_miscompiled, mlir.lower_fun(jnp.multiply, multiple_results=False))


def miscompiled(x, factors):
    """Return `x`, or in compiled code its product with the factors. TensorFlow's needs `marked_ops_are_identities`."""
    if not tf.is_tensor(x):
        return _miscompiled.bind(x, jnp.asarray(factors, x.dtype))
    return x if tf.executing_eagerly() else tf.multiply(x, factors.astype(x.dtype.as_numpy_dtype), name=_MARK)


@contextmanager
def marked_ops_are_identities() -> Iterator[None]:
    real = Interpreter.node

    def node(self, node, operands):
        is_marked = node.type == "Mul" and _MARK in node.op.name
        return real(self, node, [operands[0], self.xp.asarray(1, operands[0].dtype)] if is_marked else operands)

    with mock.patch.object(Interpreter, "node", node):
        yield


def _at(shape, index, factor):
    factors = np.ones(shape)
    factors[index] = factor
    return factors


SPOILS = {
    "all off by 1e-4, or by 8 roundings": lambda shape, eps: np.full(shape, 1 + max(1e-4, 4 * eps)),
    "one row doubled": lambda shape, eps: _at(shape, 77, 2),
    "the last lanes zero": lambda shape, eps: _at(shape, np.s_[-1, -3:], 0),
}
SITES = ("centred", "scale", "query", "scores", "weights", "mixed", "hidden", "gate", "sum")


@dataclass(frozen=True)
class Fault:
    framework: str
    dtype: str
    site: str = ""
    """Empty for the honest twin."""
    block: int = 0
    spoil: str = ""


def transformer(xp, at, weights, x):
    """`at` is given each value with its name and its block, and may spoil it."""
    for n, (query, value, up) in enumerate(weights):
        centred = at("centred", n, x - xp.mean(x, axis=-1, keepdims=True))
        scale = at("scale", n, xp.rsqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + 1e-3))
        normalised = centred * scale
        queries = at("query", n, normalised @ query)
        scores = at("scores", n, queries @ normalised.T * 0.06)
        shares = at("weights", n, xp.softmax(scores))
        mixed = at("mixed", n, shares @ normalised)
        hidden = at("hidden", n, (x + mixed @ value) @ up)
        gate = at("gate", n, xp.tanh(hidden))
        x = at("sum", n, x + hidden * gate * 0.2)
    return x


def faults(dtype: str) -> list[Fault]:
    rng = np.random.default_rng(0)
    each = product(("tf", "jax"), SITES, SPOILS)
    return [Fault(framework, dtype, site, int(rng.integers(BLOCKS - 2)), spoil) for framework, site, spoil in each]


def planted(fault: Fault) -> tuple[jc.Result, bool]:
    """Return the result, and whether it names the fault's line and no other."""
    dtype, rng = np.dtype(getattr(ml_dtypes, fault.dtype, fault.dtype)), np.random.default_rng(1)

    def model(xp, weights, x):
        def at(site, block, value):
            if (site, block) != (fault.site, fault.block):
                return value
            return xp.wrap(miscompiled(value.held, SPOILS[fault.spoil](value.shape, dtypes.eps(dtype))))

        return transformer(xp, at, weights, x)

    weights = [[(rng.normal(size=(WIDTH, WIDTH)) * WIDTH**-0.5).astype(dtype) for _ in range(3)] for _ in range(BLOCKS)]
    args = weights, rng.normal(size=(LENGTH, WIDTH)).astype(dtype)
    with marked_ops_are_identities(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        (result,) = jc.check(
            **{fault.framework: jc.Backend(fault.framework, "cpu").native(model)}, args=args, checks="values"
        ).results
    named = [linecache.getline(each.place.file, each.place.line) for each in result.wrong_piece if each.place]
    return result, len(named) == 1 and ("_miscompiled." in named[0] or "name=_MARK" in named[0])


def ledger_cells() -> list[list[str]]:
    """Return, for each entry about wrong values, the ids of a few cells that call a portable function plainly."""
    collected, found = hiding.collected(), {}
    plain = [item for item in collected.cells if _is_plain(item.cell)]
    results = [labelled(item, jc.Result("not-run")) for item in plain]
    for entry in (entry for entry in collected.settings.ledger.entries if entry.outcome == "diverges"):
        found[entry.name] = [result.id for result in results if entry.names(result)][:6]
    return [ids for ids in found.values() if ids]


def from_the_ledger(ids: list[str]) -> tuple[str, jc.Result] | None:
    """Put the first of these cells that compilation spoils in the middle of a model. None if there is none.

    It must also fail alone as a native function, where budgets are wider than in the catalogue.
    """
    for item in (item for item in hiding.collected().cells if id_of(item) in ids):
        backends.prepare(item.cell.framework)
        if checks.run(item.cell, item.seed).blame != "compilation":
            continue
        with checks.checking():
            framework, arguments = item.cell.framework, checks.prepare(item.cell, item.seed).arguments
        backend, portable = jc.Backend(framework, "cpu"), item.cell.case.function

        def flat(xp, *arrays, portable=portable, arguments=arguments):
            args, kwargs = arguments.rebuild(arrays)
            return portable(xp, *args, **kwargs)

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            options = {"args": tuple(arguments.arrays), "checks": "values"}
            (alone,) = jc.check(**{framework: backend.native(flat)}, **options).results
            if alone.worst and alone.blame == "compilation":
                options["args"] = (_START, *arguments.arrays)
                (result,) = jc.check(**{framework: backend.native(_surrounded(flat))}, **options).results
                return id_of(item), result
    return None


_START, _LAYER = (np.random.default_rng(2).normal(size=(rows, 64)).astype(np.float32) / 8 for rows in (512, 64))


def _surrounded(portable):
    """Return a model in which each value of the function's result starts a row of the later layers."""

    def layers(xp, h, count):
        for _ in range(count):
            h = h + xp.tanh(h @ _LAYER[: h.shape[1], : h.shape[1]]) * 0.5
        return h

    def model(xp, start, *arrays):
        before = layers(xp, start, 24)
        # The function's operands now depend on the earlier layers, and keep their values.
        operands = [xp.where(xp.max(before) > -1e9, x, xp.zeros_like(x)) for x in arrays]
        results = jax.tree.leaves(portable(xp, *operands))
        parts = [part for x in results for part in ((xp.real(x), xp.imag(x)) if x.dtype.kind == "c" else (x,))]
        rows = xp.concat([xp.reshape(xp.astype(x, xp.float32), (x.size, 1)) for x in parts])
        return layers(xp, rows @ before[:1, :2], 4)

    return model


def _is_plain(cell) -> bool:
    return cell.check == "values" and isinstance(cell.case, PortableCase) and not cell.case.presentation
