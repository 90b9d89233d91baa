"""The catalogue is as wide as the manual says, and each entry is well-formed. No framework takes part."""

from collections import Counter

import numpy as np
import pytest

from jitconform.api import catalogued
from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.model.depth import Depth
from jitconform.model.errors import CaseError
from jitconform.ops import CATALOGUE, FAMILIES
from jitconform.ops.elementwise import elementwise
from jitconform.ops.samples import with_specials
from jitconform.program.namespace import Namespace
from jitconform.program.recorder import record


def names(depth):
    cases = (case for op in CATALOGUE.values() for case in catalogued.cases(op, depth))
    return [cell.name for case in cases for cell in case.cells(("cpu",))]


def drawn(arity, dtype, seed=0):
    operands = enumerate(elementwise(arity)[0].operands)
    with np.errstate(all="ignore"):
        return [x.sample(np.random.default_rng([seed, place]), np.dtype(dtype)) for place, x in operands]


def test_there_are_300_ops_and_140_are_not_elementwise():
    assert len(CATALOGUE) == sum(map(len, FAMILIES.values())) >= 300
    assert sum(not op.elementwise for op in CATALOGUE.values()) >= 140


def test_a_tolerated_input_says_what_the_result_keeps():
    tolerated = [(op.name, each) for op in CATALOGUE.values() if not op.factors for each in op.invalid]
    assert [name for name, each in tolerated if {"tf", "jax"} & set(each.tolerated_in) and each.keeps is None] == []


def test_no_op_is_hidden_by_a_method_of_xp():
    assert not CATALOGUE.keys() & set(dir(Namespace))


def test_cells_have_names_of_their_own_and_each_depth_includes_the_one_before():
    smoke, default, full = map(names, Depth)
    assert [name for name, count in Counter(full).items() if count > 1] == []
    assert set(smoke) < set(default) < set(full)


def test_every_op_runs_in_both_frameworks_even_at_the_least_depth():
    found = {(name.partition("[")[0], name.split("-")[1]) for name in names(Depth.SMOKE)}
    assert found == {(op, framework) for op in CATALOGUE for framework in ("tf", "jax")}


def test_every_pair_of_dtypes_is_cast():
    every, found = (*dtypes.NAMES, *dtypes.NARROW), set(names(Depth.DEFAULT))
    assert {f"astype[values-tf-cpu-{a}-to_{b}]" for a in every for b in every} <= found


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int16"])
def test_a_unary_op_meets_every_16_bit_value(dtype):
    assert len(set(drawn(1, dtype)[0].view(np.uint16))) == 2**16


def test_special_values_meet_in_either_order():
    pairs = set(zip(*(map(str, x) for x in drawn(2, "float32")), strict=True))
    specials = ("nan", "inf", "-inf", "0.0", "-0.0", "1.0")
    assert {(a, b) for a in specials for b in specials} <= pairs


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_cover_the_exponent_range_and_both_sides_of_overflow(dtype):
    (x,), limits = drawn(1, dtype), np.finfo(dtype)
    exponents = np.frexp(x[np.isfinite(x)])[1]
    assert np.histogram(exponents, 32, (limits.minexp, limits.maxexp))[0].all()
    with np.errstate(all="ignore"):
        assert set(np.isinf(np.exp(x[np.abs(x / np.log(limits.max) - 1) < 4 * limits.eps]))) == {False, True}


def test_complex_values_lie_on_both_sides_of_the_negative_axis():
    (z,) = drawn(1, "complex64")
    assert set(np.signbit(z[(z.real < 0) & (z.imag == 0)].imag)) == {False, True}


def test_nan_stands_in_every_position_of_a_row():
    assert np.isnan(with_specials(60, 9).sample(np.random.default_rng(0), np.dtype("float32"))).any(axis=0).all()


def test_inputs_depend_on_the_seed_alone():
    first, again, other = (drawn(1, "float32", seed)[0].tobytes() for seed in (0, 0, 1))
    assert first == again != other


def test_an_update_that_is_not_whole_rows_is_refused_and_not_broadcast():
    def updated(*shape):
        arrays = np.zeros((3, 2), np.float32), np.int32(0), np.ones(shape, np.float32)
        return record(lambda xp, *operands: xp.dynamic_update_slice(*operands), Arguments.of(arrays, {}))

    assert updated(1, 2).outputs[0].shape == (3, 2)
    with pytest.raises(CaseError, match="whole rows"):
        updated(1, 1)


def test_fmax_skips_a_signalling_nan():
    signalling = np.uint64([0x7FF0000000000001] * 9).view(float)
    assert CATALOGUE["fmax"].reference(np.ones(9), signalling).tolist() == [1] * 9
