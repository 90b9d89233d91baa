"""Variables and refs, donated buffers, and random numbers."""

import numpy as np
import pytest

import jitconform as jc

from . import constructs
from .frameworks import jax, tf

pytestmark = pytest.mark.jit_depth("default")

# Variables and refs


def mutable(backend, value):
    return (tf.Variable if backend.name == "tf" else jax.new_ref)(backend.array(value))


def write(backend, state, value):
    if backend.name == "tf":
        state.assign(value)
    else:
        state[...] = value


@jc.behaviour
def a_write_outlasts_the_call(backend):
    total = mutable(backend, 1.0)
    add = backend.jit(lambda x: write(backend, total, total[...] + x))
    add(backend.array(2.0))
    add(backend.array(4.0))
    assert backend.numpy(total) == 7


@jc.behaviour
def a_write_to_python_state_happens_only_while_tracing(backend):
    total = np.ones(())
    add_two = backend.jit(lambda: total.fill(total + 2))
    add_two()
    add_two()
    assert total == 3


@jc.behaviour
def a_call_sees_a_write_made_after_the_trace(backend):
    factor, x = mutable(backend, 2.0), backend.array(3.0)
    scale = backend.jit(lambda x: factor[...] * x)
    assert backend.numpy(scale(x)) == 6
    write(backend, factor, backend.array(5.0))
    assert backend.numpy(scale(x)) == 15


@jc.behaviour
def reads_and_writes_keep_their_order(backend):
    state = mutable(backend, 1.0)

    def function(x):
        before = state[...]
        write(backend, state, x)
        between = state[...]
        write(backend, state, 2 * x)
        return before, between

    assert [backend.numpy(read) for read in backend.jit(function)(backend.array(5.0))] == [1, 5]
    assert backend.numpy(state) == 10


@jc.behaviour
def a_value_read_earlier_is_not_changed_by_a_write(backend):
    state = mutable(backend, [1.0, 2.0])
    earlier = state[...]
    backend.jit(lambda: write(backend, state, state[...] + 1))()
    assert (backend.numpy(earlier).tolist(), backend.numpy(state).tolist()) == ([1, 2], [2, 3])


@jc.behaviour
def state_passed_as_an_argument_is_the_one_written(backend):
    first, second = mutable(backend, 1.0), mutable(backend, 10.0)
    double = backend.jit(lambda state: write(backend, state, 2 * state[...]))
    for state in (first, second, second):
        double(state)
    assert (backend.numpy(first), backend.numpy(second)) == (2, 40)


@jc.behaviour
def the_same_state_passed_twice_is_one_state_or_is_refused(backend):
    state = mutable(backend, 1.0)
    compiled = backend.jit(lambda a, b: (write(backend, a, a[...] + 1), b[...])[1])
    if backend.name == "tf":
        assert backend.numpy(compiled(state, state)) == 2
    else:
        with pytest.raises(ValueError, match="only one reference to a mutable array"):
            compiled(state, state)
        backend.observe("refused")


@jc.behaviour
def only_the_branch_that_is_taken_writes(backend):
    state, cond = mutable(backend, 0.0), constructs.of(backend).cond
    keep_if_positive = backend.jit(lambda x: cond(x > 0, lambda: (write(backend, state, x), x)[1], lambda: x))
    keep_if_positive(backend.array(3.0))
    keep_if_positive(backend.array(-4.0))
    assert backend.numpy(state) == 3


@jc.behaviour
def every_iteration_of_a_loop_writes(backend):
    total, while_loop = mutable(backend, 0.0), constructs.of(backend).while_loop

    def step(i):
        write(backend, total, total[...] + i)
        return (i + 1,)

    backend.jit(lambda n: while_loop(lambda i: i <= n, step, 0.0))(backend.array(4.0))
    assert backend.numpy(total) == 10


@jc.behaviour
def the_condition_of_a_loop_writes_or_is_refused(backend):
    tests, while_loop = mutable(backend, 0.0), constructs.of(backend).while_loop

    def below_three(i):
        write(backend, tests, tests[...] + 1)
        return i < 3

    compiled = backend.jit(lambda start: while_loop(below_three, lambda i: (i + 1,), start))
    if backend.name == "tf":
        with pytest.raises(tf.errors.InvalidArgumentError, match="Output shape of loop condition"):
            compiled(backend.array(0))
        backend.observe("refused")
    else:
        compiled(backend.array(0))
        assert backend.numpy(tests) == 4, f"four tests leave {backend.numpy(tests):.0f} writes"


@jc.behaviour
def a_gradient_writes_once_and_uses_the_value_that_was_read(backend):
    factor = mutable(backend, 2.0)

    def scale(x):
        y = factor[...] * x
        write(backend, factor, factor[...] + 1)
        return y

    assert backend.numpy(backend.jit(constructs.of(backend).grad(scale))(backend.array(5.0))) == 2
    assert backend.numpy(factor) == 3


@jc.behaviour
def state_made_in_a_call_cannot_escape_it(backend):
    with pytest.raises(ValueError, match=backend.pick(tf="singleton tf.Variables", jax="mutable array")):
        backend.jit(lambda: mutable(backend, 1.0))()


# Donation


@jc.behaviour
def an_argument_survives_a_call(backend):
    x = backend.array([1.0, 2.0])
    assert backend.numpy(backend.jit(lambda x: x + 1)(x)).tolist() == [2, 3]
    assert backend.numpy(x).tolist() == [1, 2]


@jc.behaviour
def a_donated_argument_becomes_the_result(backend):
    if backend.name == "tf":
        backend.undefined("a caller cannot donate a tensor")
    x = backend.array([1.0, 2.0]) * 1  # A buffer of JAX's own: one borrowed from NumPy cannot be donated.
    address = x.unsafe_buffer_pointer()
    result = backend.jit(lambda x: x + 1, donate_argnums=0)(x)
    assert (backend.numpy(result).tolist(), result.unsafe_buffer_pointer()) == ([2, 3], address)
    with pytest.raises(RuntimeError, match="has been deleted"):
        backend.numpy(x)


@jc.behaviour(frameworks=["jax"])
def a_donation_that_fits_no_result_warns(backend):
    with pytest.warns(UserWarning, match="donated buffers were not usable"):
        total = backend.jit(lambda x: x.sum(), donate_argnums=0)(backend.array([1.0, 2.0]))
    assert backend.numpy(total) == 3


@jc.behaviour
def an_update_reuses_the_buffer_of_its_state(backend):
    state = mutable(backend, [1.0, 2.0])
    update = backend.jit(lambda state: write(backend, state, state[...] + 1))
    if backend.name == "tf":
        executable = update.experimental_get_compiler_ir(state)(stage="optimized_hlo")
    else:
        executable = update.lower(state).compile().as_text()
    assert "input_output_alias" in executable


# Random numbers


def draw(backend):
    if backend.name == "tf":
        return lambda seed: tf.random.stateless_uniform([8], [seed, 0])
    return lambda seed: jax.random.uniform(jax.random.key(seed), [8])


@jc.behaviour
def a_seed_decides_the_draw(backend):
    first, again, other = (backend.numpy(backend.jit(draw(backend))(backend.array(seed))) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()


@jc.behaviour
def a_seeded_draw_is_the_same_without_the_compiler(backend):
    function, seed = draw(backend), backend.array(1)
    with backend.eagerly():
        eager = backend.numpy(function(seed))
    if not np.array_equal(backend.numpy(backend.jit(function)(seed)), eager):
        assert backend.name == "tf", "JAX promises one stream for a key"
        backend.differs("tf.random.stateless_uniform: its consistency does not extend to XLA")


@jc.behaviour
def a_generator_advances_and_can_be_replayed(backend):
    def two_draws(seed):
        if backend.name == "tf":
            generator = tf.random.Generator.from_seed(seed)
            compiled = backend.jit(lambda: generator.uniform([8]))
        else:
            key = jax.new_ref(jax.random.key(seed))

            @backend.jit
            def compiled():
                key[...], used = jax.random.split(key[...])
                return jax.random.uniform(used, [8])

        return np.stack([backend.numpy(compiled()) for _ in range(2)])

    draws = two_draws(1)
    assert (draws[0] != draws[1]).all()
    assert (draws == two_draws(1)).all()


@pytest.fixture
def no_global_seed_afterwards():
    yield
    tf.random.set_seed(None)


@jc.behaviour(frameworks=["tf"])
@pytest.mark.usefixtures("no_global_seed_afterwards")
@pytest.mark.parametrize("mode", ["graph", "xla"])
def the_global_seed_decides_the_draw(backend, mode):
    def seeded_draw():
        tf.random.set_seed(1)
        return backend.numpy(tf.function(lambda: tf.random.uniform([8]), jit_compile=mode == "xla")())

    assert np.array_equal(seeded_draw(), seeded_draw()), "the draws differ"
