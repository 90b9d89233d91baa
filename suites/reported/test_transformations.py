"""vmap, scan and checkpoint give what a plain loop gives, also where the function reads and writes refs."""

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import checkify, jax, jnp, lax

pytestmark = pytest.mark.jit_depth("default")
full = pytest.mark.jit_depth("full")
in_jax = jc.behaviour(frameworks=["jax"])

VECTOR = np.float32([0.5, -1.25, 2, 0.75])
BLOCK = np.arange(24, dtype=np.float32).reshape(4, 2, 3) % 7


def compiled(backend, function, *args):
    try:
        return backend.jit(function)(*args)
    except (AssertionError, TypeError, ValueError) as error:
        pytest.fail(f"it raises {type(error).__name__}: {error}")


def assert_same(actual, expected, what):
    assert np.shape(actual) == np.shape(expected), f"{what} has the shape {np.shape(actual)}"
    assert np.allclose(actual, expected, rtol=1e-4, atol=1e-5), f"{what} is wrong: {np.ravel(actual)[:4]}"


# Each body takes a ref under vmap and a NumPy array in the loop, with the matching way to repeat a step.


def copy_a_row(ref, value, repeat):
    ref[1] = 2 * value[0]


def overwrite(ref, value, repeat):
    ref[...] = value


def add_a_row(times):
    def body(ref, value, repeat):
        def step():
            ref[0] += ref[1]

        repeat(step, times(value))

    return body


BODIES = {
    "row": copy_a_row,
    "whole": overwrite,
    "scan": add_a_row(lambda value: 2),
    "uneven_loop": add_a_row(lambda value: value[0, 0].astype(np.int32)),
}


def repeat_in_jax(step, times):
    lax.fori_loop(0, times, lambda i, _: step(), None)


def repeat_in_python(step, times):
    for _ in range(times):
        step()


@in_jax
@pytest.mark.parametrize("axis", [0, 1, pytest.param(2, marks=full)])
@pytest.mark.parametrize("body", BODIES)
def a_vectorised_ref_is_written_slice_by_slice(backend, body, axis):
    def vectorised(block, values):
        ref = jax.new_ref(block)
        jax.vmap(lambda ref, value: BODIES[body](ref, value, repeat_in_jax), (axis, 0))(ref, values)
        return ref[...]

    expected, values = BLOCK.copy(), np.moveaxis(BLOCK, axis, 0) + 1
    for part, value in zip(np.moveaxis(expected, axis, 0), values, strict=True):
        BODIES[body](part, value, repeat_in_python)
    assert_same(compiled(backend, vectorised, BLOCK, values), expected, "the ref")


KEYS = {
    "from_the_end": np.s_[-2:],
    "strided": np.s_[::2],
    "new_axis": None,
    "new_last_axis": np.s_[..., None],
    "reversed": np.s_[::-1],
    "past_the_end": np.s_[6:9],
}


@in_jax
@pytest.mark.parametrize("key", KEYS)
def a_ref_is_indexed_as_an_array_is(backend, key):
    assert_same(compiled(backend, lambda x: jax.new_ref(x)[KEYS[key]], VECTOR), VECTOR[KEYS[key]], "the result")


@in_jax
@pytest.mark.parametrize("places", [[3, 1, 0, 2], [1, 1, 0, 2]], ids=["distinct", "repeated"])
@pytest.mark.parametrize("target", ["array", "ref"])
def only_a_write_that_survives_has_a_slope(backend, target, places):
    def total(values):
        if target == "array":
            return jnp.zeros_like(values).at[np.int32(places)].set(values).sum()
        ref = jax.new_ref(jnp.zeros_like(values))
        ref[np.int32(places)] = values
        return ref[...].sum()

    # Either of two writes to one place may survive, so only the sum of the slopes is fixed.
    assert_same(compiled(backend, jax.grad(total), VECTOR).sum(), len(set(places)), "the sum of the slopes")


@in_jax
@pytest.mark.parametrize("result", ["gradient", "counter"])
@pytest.mark.parametrize("passed", ["argument", "closure"])
@pytest.mark.parametrize("wrapper", ["jit", "checkpoint"])
def a_differentiated_function_writes_its_ref_once(backend, wrapper, passed, result):
    def count(x, counter):
        y = jnp.sin(x * counter[...]).sum()
        counter[...] += 1
        return y

    def step(x):
        wrap, counter = getattr(jax, wrapper), jax.new_ref(jnp.float32(2))
        if passed == "argument":
            gradient = jax.grad(wrap(count))(x, counter)
        else:
            gradient = jax.grad(wrap(lambda x: count(x, counter)))(x)
        return {"gradient": gradient, "counter": counter[...]}

    expected = {"gradient": 2 * np.cos(2 * VECTOR), "counter": 3}
    assert_same(compiled(backend, step, VECTOR)[result], expected[result], f"the {result}")


@in_jax
@pytest.mark.parametrize("in_refs", ["both", "first", "second"])
@pytest.mark.parametrize("operands", ["constants", "rows"])
def a_scan_adds_each_gradient_to_its_own_ref(backend, operands, in_refs):
    def loss(a, b):
        if operands == "constants":
            return lax.scan(lambda total, _: (total + jnp.sum(a * b * b), None), jnp.float32(0), length=1)[0]
        return lax.scan(lambda total, row: (total + row[0] * row[1] * row[1], None), jnp.float32(0), (a, b))[0]

    def gradients(a, b):
        refs = [jax.new_ref(jnp.zeros_like(a)) if in_refs in ("both", name) else None for name in ("first", "second")]
        targets = [jax.ad.GradValue() if ref is None else ref for ref in refs]
        values = jax.vjp(loss, a, b)[1].with_refs(*targets)(jnp.float32(1))
        return jnp.stack([value if ref is None else ref[...] for ref, value in zip(refs, values, strict=True)])

    a, b = VECTOR, VECTOR[::-1] + 3
    assert_same(compiled(backend, gradients, a, b), [b * b, 2 * a * b], "the gradient")


@in_jax
def a_checked_loop_can_be_vectorised(backend):
    def first_multiple_from_seven(x):
        def step(total):
            checkify.check(total >= 0, "negative")
            return total + x

        return lax.while_loop(lambda total: total < 7, step, 0 * x)

    error, totals = compiled(backend, jax.vmap(checkify.checkify(first_multiple_from_seven)), np.float32([2, 3]))
    assert error.get() is None
    assert_same(totals, [8, 9], "the result")


an_unrolled_scan_runs_backwards = pytest.mark.parametrize("unroll", [pytest.param(n, marks=full) for n in (0, 3)])(
    jc.case(
        jax=lambda x, unroll: lax.scan(lambda y, row: (y + row,) * 2, 0 * x[0], x, reverse=True, unroll=unroll)[1],
        reference=lambda x, unroll: np.cumsum(x[::-1])[::-1],
        args=(jc.floats(7),),
        dtypes="float32",
        checks="values",
        allow=("static-value",),
    )
)
