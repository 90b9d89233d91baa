"""Each mapping gives what the framework's eager op gives, and the catalogue's cells what their references give."""

from dataclasses import replace
from functools import wraps

import jax
import numpy as np
import pytest
from jax.extend.core import Primitive
from snippets import NEWER_FUNCTIONS, SNIPPETS

from jitconform import checks
from jitconform.api import building, catalogued
from jitconform.backends.jax.driver import JaxDriver
from jitconform.backends.jax.importing import control_flow, refs
from jitconform.backends.jax.importing import interpreter as jax_interpreter
from jitconform.backends.jax.importing.primitives import PRIMITIVES
from jitconform.backends.tf.importing import containers, interpreter
from jitconform.checks.subject import Subject
from jitconform.model import dtypes
from jitconform.model.depth import Depth
from jitconform.model.installed import is_older
from jitconform.model.run import Raised
from jitconform.ops import CATALOGUE
from jitconform.oracle import factors
from jitconform.oracle.derived import DerivedOracle

TABLES = {"jax": [PRIMITIVES], "tf": [interpreter.OPS, containers.OPS]}
BORROWED = {
    "tf": {"approx_top_k", "eig"},
    "jax": {"approx_top_k", "hessenberg", "or_pool", "reduce_or", "reduce_xor", "tridiagonal"},
}
"""The catalogue's ops whose traces have a step with no mapping."""
OTHER_RELEASES = {
    "SoftplusGrad",
    "le_to",
    "lt_to",
    "one_minus_square",
    "stack",
    "stage",
    "tile",
    "unstack",
    *NEWER_FUNCTIONS,
}
"""Ops and primitives that only some of the supported releases make."""
ELSEWHERE = {"broadcast_to", "geqrf", "lu_pivots_to_permutation", "ormqr", "reciprocal", "XlaDynamicUpdateSlice"}
"""Those that test_jax_properties.py, test_jax_constructs.py and test_tf_properties.py use."""
UNMAPPED = {
    "a CPU cannot run it": "ragged_all_to_all",
    "they make keys and random bits, which have no other right value": (
        "random_fold_in random_seed random_split rng_bit_generator rng_uniform threefry2x32"
    ),
    "no trace shows them": "custom_lin eq_to select_and_scatter xla_pmap",
    "they have no value": "after_all create_token dce_sink",
    "they are borrowed": (
        "approx_top_k cholesky_update hessenberg mulhi reduce reduce_window reduce_xor symmetric_product tridiagonal"
    ),
}
"""JAX's public primitives that the importer has no mapping for, by the reason."""
used = {"jax": set(), "tf": set()}


@pytest.fixture(autouse=True)
def noting_what_is_used(monkeypatch):
    def noting(framework, name, mapping):
        @wraps(mapping)
        def noted(*args, **kwargs):
            results = mapping(*args, **kwargs)
            used[framework].add(name)
            return results

        return noted

    for framework, tables in TABLES.items():
        for table in tables:
            for name, mapping in table.items():
                monkeypatch.setitem(table, name, noting(framework, name, mapping))
    with checks.checking():
        yield


def wrong(imported, arrays, rng, **options):
    oracle = DerivedOracle.of(imported, rng, signs=dict.fromkeys(arrays, False), **options)
    found = factors.compare(oracle, arrays, {})
    assert sum(c.got.size for c in found) == 0 or not all(c.unjudged.all() for c in found)
    return {c.path: (c.got[c.wrong][:3], c.band.right[c.wrong][:3]) for c in found if c.wrong.any()}


def ordinary(array, rng):
    """Without NaN, infinities and extremes, at which a framework's formula may have faults of its own."""
    if not dtypes.is_inexact(array.dtype):
        return array
    is_ordinary = (np.abs(array) < 8) & (np.abs(array) > 1e-2)
    return np.where(is_ordinary, array, rng.uniform(0.1, 0.9, array.shape).astype(array.dtype))


def modest(array):
    return np.where(np.abs(array) < 1e30, array, array.dtype.type(1)) if dtypes.is_inexact(array.dtype) else array


@pytest.mark.parametrize("framework", ["tf", "jax"])
@pytest.mark.parametrize("op", CATALOGUE.values(), ids=CATALOGUE)
def test_a_catalogue_cell_imports_as_its_reference(op, framework):
    if getattr(op, framework) is None or (framework == "jax" and is_older("jax", op.jax_since or "0")):
        pytest.skip("the framework lacks the op")
    cases = [c for c in catalogued.cases(op, Depth.DEFAULT) if framework in c.frameworks and c.checks == ("values",)]
    for case in [case for case in cases if not (case.presentation or case.contracts)][:3]:
        dtype = next((d for d in case.dtypes if d.name in ("float32", "int32", "complex64")), case.dtypes[0])
        trial = checks.prepare(next(c for c in case.cells(("cpu",)) if (c.framework, c.dtype) == (framework, dtype)), 0)
        arrays = [ordinary(a[-200:], trial.rng) if op.elementwise else modest(a) for a in trial.arguments.arrays]
        trial = replace(trial, arguments=trial.arguments.holding(arrays))
        if framework == "jax" and case.variant in ("batch", "exclusive"):
            continue  # JAX has no such call.
        imported = trial.function.imported(())
        assert bool(imported.borrowed) <= (op.name in BORROWED[framework]), imported.borrowed
        exact = DerivedOracle(trial.program, trial.arguments.arrays, trial.rng, catalogued=True)
        values = exact.outputs(trial.arguments.arrays)
        reference = {path: values[path].astype(var.dtype) for path, var in trial.program.named_outputs.items()}
        if imported.borrowed and op.factors:
            continue  # Nothing is known of a borrowed step, not even that its signs are free.
        left_open = {path: np.any([masks[path] for masks in exact.open_elements.values()], 0) for path in reference}
        settled = {p: np.where(left_open[p], imported.outputs[p].astype(a.dtype), a) for p, a in reference.items()}
        assert not wrong(imported, settled, trial.rng, base=replace(exact.base, rounded_constants=True)), case.variant


@pytest.mark.parametrize("name", SNIPPETS)
def test_a_snippet_and_its_gradient_import_as_the_eager_ops_compute(name):
    framework, function, args, *modes = SNIPPETS[name]
    options = {framework: function, "args": args, "checks": ("values", "gradients") if modes else "values"}
    case = building.build(None, options | ({"gradients": tuple(modes)} if modes else {}))
    for cell in case.cells(("cpu",)):
        trial = checks.prepare(cell, 0)
        subject: Subject = trial.subject
        assert not isinstance(subject.eager, Raised), subject.eager.text
        variables = [] if cell.mode else subject.changed_variables(subject.eager)
        imported = subject.imported(variables)
        assert not imported.borrowed
        assert not wrong(imported, subject.arrays(subject.eager, variables), trial.rng, gradient=bool(cell.mode)), (
            cell.name
        )


def unknown_primitives():
    modules = (jax.lax, jax.lax.linalg)
    public = {p.name for m in modules for name in dir(m) if isinstance(p := getattr(m, name, None), Primitive)}
    known = {*PRIMITIVES, *refs.PRIMITIVES, *control_flow.FLOWS, *jax_interpreter._OWN, *jax_interpreter._DRAWS}
    known |= set(" ".join(UNMAPPED.values()).split())
    return (public | JaxDriver.inventory()) - known


def test_each_public_primitive_is_mapped_or_has_a_reason_and_a_new_one_is_noticed(monkeypatch):
    assert not unknown_primitives()
    monkeypatch.setattr(jax.lax, "novel_p", Primitive("novel"), raising=False)
    assert unknown_primitives() == {"novel"}


def test_a_wrong_mapping_would_show(monkeypatch):
    monkeypatch.setitem(PRIMITIVES, "sin", PRIMITIVES["tanh"])
    with pytest.raises(AssertionError):
        test_a_catalogue_cell_imports_as_its_reference(CATALOGUE["sin"], "jax")


@pytest.mark.parametrize("framework", ["tf", "jax"])
def test_every_mapping_was_used(framework, request):
    if len([item for item in request.session.items if item.path == request.path]) < 2 * len(CATALOGUE):
        pytest.skip("only some of the file's tests were chosen")
    unused = {name for table in TABLES[framework] for name in table} - used[framework] - OTHER_RELEASES - ELSEWHERE
    assert not unused, " ".join(sorted(unused))
