"""Checks under each of JAX's transformations: the error fires when it should, and only then."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl

from jitconform.runtime import RuntimeCheckError, isolated, raise_if_error, set_error_if


@pytest.fixture(autouse=True)
def no_error_leaks_between_tests():
    with isolated():
        yield


def checked(x):
    set_error_if(x < 0, "negative")
    return x * x * x


def error_of(function, *args):
    function(*args)
    try:
        raise_if_error()
    except RuntimeCheckError as error:
        return str(error)
    return None


def branching_to(function):
    """Calls `function` only below 10 in magnitude."""
    return lambda x: lax.cond(jnp.abs(x) < 10, function, lambda x: x, x)


in_cond = branching_to(checked)


def in_scan(x):
    return lax.scan(lambda total, step: (total + checked(x + step), None), 0.0, jnp.arange(3.0))[0]


def in_while_body(x):
    return lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, checked(s[1])), (0, x))[1]


def in_last_while_condition(x):
    return lax.while_loop(lambda i: checked(jnp.where(i == 2, x, 1.0)) * 0 + i < 2, lambda i: i + 1, 0)


def in_condition_of_a_loop_that_never_runs(x):
    return lax.while_loop(lambda x: checked(x) > 100, lambda x: x, x)


def in_while_condition_and_body(x):
    return lax.while_loop(lambda i: checked(1.0 * i) < 2, lambda i: i + 1 + 0 * checked(x), 0.0)


@jax.custom_vjp
def in_backward_pass(x):
    return x


in_backward_pass.defvjp(lambda x: (x, x), lambda x, upstream: (upstream * checked(x),))

in_custom_vjp = jax.custom_vjp(checked)
in_custom_vjp.defvjp(lambda x: (checked(x), x), lambda x, upstream: (upstream * 3 * x * x,))

in_custom_jvp = jax.custom_jvp(checked)
in_custom_jvp.defjvps(lambda tangent, _, x: tangent * 3 * x * x)


def without_result(x):
    checked(x)


PLACES = {
    "plain": checked,
    "no-result": without_result,
    "nested-jit": lambda x: jax.jit(checked)(x) + 1,
    "cond": in_cond,
    "switch": lambda x: lax.switch(jnp.int32(x * x), [jnp.sin, checked, jnp.cos], x),
    "scan": in_scan,
    "while-body": in_while_body,
    "while-last-condition": in_last_while_condition,
    "while-never-entered": in_condition_of_a_loop_that_never_runs,
    "while-condition-and-body": in_while_condition_and_body,
    "grad": jax.grad(checked),
    "grad-of-jit": jax.grad(jax.jit(checked)),
    "grad-of-cond": jax.grad(in_cond),
    "grad-of-scan": jax.grad(in_scan),
    "second-order": jax.grad(jax.grad(checked)),
    "forward-mode": lambda x: jax.jvp(checked, (x,), (x,)),
    "forward-mode-of-while": lambda x: jax.jvp(in_while_body, (x,), (x,)),
    "hessian-of-cond": jax.hessian(in_cond),
    "checkpoint": jax.grad(jax.checkpoint(checked)),
    "custom-vjp": jax.grad(in_custom_vjp),
    "custom-vjp-backward": jax.grad(in_backward_pass),
    "custom-jvp": jax.grad(in_custom_jvp),
}
everywhere = pytest.mark.parametrize("function", PLACES.values(), ids=PLACES)


@everywhere
def test_compiled(function):
    compiled = jax.jit(function)
    assert [error_of(compiled, x) for x in (1.0, -1.0, 1.0)] == [None, "negative", None]


@everywhere
def test_vmap(function):
    compiled = jax.jit(jax.vmap(function))
    assert error_of(compiled, np.float32([1, 1, -1])) == "negative"
    assert error_of(compiled, np.float32([1, 1, 1])) is None


@pytest.mark.parametrize("function", [checked, jax.grad(checked), in_cond, jax.jit(checked)])
def test_transformations_without_jit(function):
    assert error_of(function, jnp.float32(-1)) == "negative"
    assert error_of(jax.vmap(function), jnp.float32([1, -1])) == "negative"
    assert error_of(jax.vmap(function), jnp.float32([1, 1])) is None


def test_checkpoint_of_scan():
    compiled = jax.jit(jax.grad(jax.checkpoint(in_scan)))
    assert [error_of(compiled, x) for x in (1.0, -1.0)] == [None, "negative"]


def test_nested_vmap():
    compiled = jax.jit(jax.vmap(jax.vmap(in_cond), in_axes=1))
    assert error_of(compiled, np.float32([[1, 2], [3, -4]])) == "negative"
    assert error_of(compiled, np.float32([[1, 2], [3, -40]])) is None


def test_grad_of_vmap_of_cond():
    compiled = jax.jit(jax.grad(lambda x: jax.vmap(in_cond)(x).sum()))
    np.testing.assert_array_equal(compiled(np.float32([2, -20])), [12, 1])
    raise_if_error()
    assert error_of(compiled, np.float32([2, -2])) == "negative"


def test_vmap_over_nothing():
    assert error_of(jax.jit(jax.vmap(in_cond)), np.float32([])) is None


def test_untaken_branch_under_vmap_invents_nothing():
    compiled = jax.jit(jax.vmap(in_cond))
    np.testing.assert_array_equal(compiled(np.float32([2, -20])), [8, -20])
    raise_if_error()
    assert error_of(compiled, np.float32([-2, -20])) == "negative"


def test_cond_under_vmap_with_one_predicate_for_all():
    def branch(taken, x):
        return lax.cond(taken, checked, jnp.sin, x)

    compiled = jax.jit(jax.vmap(branch, in_axes=(None, 0)))
    assert error_of(compiled, False, np.float32([1, -1])) is None
    assert error_of(compiled, True, np.float32([1, -1])) == "negative"


def test_finished_loop_under_vmap_invents_nothing():
    def count_down(x, floor):
        return lax.while_loop(lambda x: x >= floor, lambda x: x - 1 + 0 * checked(x), x)

    compiled = jax.jit(jax.vmap(count_down))
    np.testing.assert_array_equal(compiled(np.float32([0, 5]), np.float32([0, 0])), [-1, -1])
    raise_if_error()
    assert error_of(compiled, np.float32([0, 5]), np.float32([-1, 0])) == "negative"


def test_collective_over_the_batch_inside_a_checked_loop():
    def step(x):
        return lax.while_loop(lambda s: s[0] < 1, lambda s: (1, checked(lax.psum(s[1], "batch"))), (0, x))[1]

    compiled = jax.jit(jax.vmap(step, axis_name="batch"))
    np.testing.assert_array_equal(compiled(np.float32([3, -1])), [8, 8])
    raise_if_error()
    assert error_of(compiled, np.float32([-3, 1])) == "negative"


def test_earlier_check_wins_under_vmap_whichever_element_fails_it():
    def two_checks(x):
        set_error_if(x == 1, "first")
        set_error_if(x == 2, "second")

    assert error_of(jax.jit(jax.vmap(two_checks)), np.int32([2, 1])) == "first"


def test_checked_loop_condition_keeps_the_loops_own_refs_working():
    @jax.jit
    def count(x):
        steps = jax.new_ref(0)

        def body(x):
            steps[...] += 1
            return x - 1

        lax.while_loop(lambda x: checked(x) > 0, body, x)
        return steps[...]

    assert count(3.0) == 3
    raise_if_error()
    assert error_of(count, 2.5) == "negative"


def test_one_error_survives_switching_x64():
    compiled = jax.jit(checked)
    with jax.enable_x64(True):
        assert error_of(compiled, np.float64(1)) is None
        assert compiled(np.float64(-1)).dtype == np.float64
    assert error_of(compiled, np.float32(1)) == "negative"


def test_disable_jit():
    with jax.disable_jit():
        assert error_of(jax.jit(in_scan), -1.0) == "negative"
        assert error_of(jax.jit(jax.vmap(in_cond)), jnp.float32([1, -1])) == "negative"
        assert error_of(jax.jit(jax.vmap(in_cond)), jnp.float32([1, -20])) is None


def test_ahead_of_time_compilation():
    compiled = jax.jit(checked).lower(np.float32(0)).compile()
    assert [error_of(compiled, np.float32(x)) for x in (1, -1, 1, -1)] == [None, "negative"] * 2


def test_transfer_guard():
    compiled, good, bad = jax.jit(checked), jnp.float32(1), jnp.float32(-1)
    with jax.transfer_guard("disallow"):
        assert [error_of(compiled, x) for x in (bad, good)] == ["negative", None]


def test_isolated_call_that_fails_for_another_reason_spoils_nothing():
    def explode(x):
        raise OSError("unrelated")

    @jax.jit
    def failing(x):
        return checked(jax.pure_callback(explode, x, x))

    def errors_afterwards():
        jax.jit(checked)(-1.0)
        with pytest.raises(jax.errors.JaxRuntimeError, match="unrelated"), isolated():
            failing(np.float32(1)).block_until_ready()
        return [error_of(jax.jit(checked), 1.0) for _ in range(2)]

    # JAX remembers a failed callback for as long as the thread lives.
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(errors_afterwards).result() == ["negative", None]


def test_compiled_code_has_no_host_callback():
    def calls_the_host(function):
        return "custom-call" in jax.jit(function).lower(1.0).compile().as_text()

    assert not calls_the_host(in_cond)
    assert calls_the_host(lambda x: jax.debug.callback(print, x))


def summed_over_a_batch(function):
    return lambda x: jax.vmap(function)(jnp.stack([1.0, x])).sum()


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(branching_to(in_custom_vjp), id="forward-rule-in-cond"),
        pytest.param(branching_to(in_custom_jvp), id="jvp-rule-in-cond"),
        pytest.param(branching_to(in_backward_pass), id="backward-rule-in-cond"),
        pytest.param(lambda x: lax.map(in_backward_pass, x[None])[0], id="backward-rule-in-scan"),
        pytest.param(summed_over_a_batch(branching_to(jax.jit(in_custom_jvp))), id="in-cond-under-vmap"),
    ],
)
def test_check_in_a_custom_derivative_inside_control_flow_is_refused(function):
    with pytest.raises(NotImplementedError, match="custom_jvp or custom_vjp"):
        jax.jit(jax.grad(function))(-1.0)


def test_check_beside_a_custom_derivative_leaves_its_rule_in_force():
    steep = jax.custom_jvp(jnp.sin)
    steep.defjvps(lambda tangent, *_: 7 * tangent)
    gradient = jax.jit(jax.grad(summed_over_a_batch(branching_to(lambda x: steep(x + 0 * checked(x))))))
    assert [gradient(2.0), gradient(-20.0)] == [7, 1]
    raise_if_error()
    assert error_of(gradient, -2.0) == "negative"


def test_nested_control_flow_under_vmap():
    def nested(x):
        return lax.while_loop(lambda x: x < 0, lambda x: branching_to(in_scan)(x) * 0 + x + 30, x)

    compiled = jax.jit(jax.vmap(jax.vmap(nested)))
    assert error_of(compiled, np.float32([[1, -20, 3], [-50, 2, 4]])) is None
    assert error_of(compiled, np.float32([[1, -20, 3], [-35, 2, 4]])) == "negative"


def test_check_in_the_function_of_a_custom_root():
    def root(x):
        return lax.custom_root(lambda y: checked(y) - 1, x, lambda f, y: y - f(y) / 3, lambda g, y: y / g(1.0))

    assert [error_of(jax.jit(root), x) for x in (1.5, -1.5)] == [None, "negative"]


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["eager", "compiled"])
def test_check_in_a_linear_solve_is_refused_and_one_around_it_works(wrap):
    def doubled(x):
        set_error_if(x < 0, "negative")
        return 2 * x

    with pytest.raises(NotImplementedError, match=r"custom_linear_solve.*cg"):
        wrap(lambda b: jax.scipy.sparse.linalg.cg(doubled, b)[0])(-jnp.ones(2))
    around = wrap(lambda b: checked(jax.scipy.sparse.linalg.cg(lambda x: 2 * x, b)[0]))
    assert [error_of(around, sign * jnp.ones(2)) for sign in (1, -1)] == [None, "negative"]


def in_a_kernel(function):
    def kernel(x, out):
        out[...] = function(x[...])

    return pl.pallas_call(kernel, jax.ShapeDtypeStruct((2,), np.float32), interpret=True)


@pytest.mark.parametrize("seal", [in_a_kernel, lambda function: lax.composite(function, "my.op")])
def test_check_in_a_kernel_or_a_composite_is_refused_and_one_around_it_works(seal):
    for function in (checked, jax.jit(checked)):
        with pytest.raises(NotImplementedError, match=r"Pallas kernel or a lax\.composite"):
            jax.jit(seal(function))(jnp.ones(2))
    assert error_of(jax.jit(lambda x: checked(seal(jnp.negative)(x))), jnp.ones(2)) == "negative"


def test_check_in_a_custom_vmap_function_works_or_is_refused():
    function = jax.custom_batching.custom_vmap(checked)
    function.def_vmap(lambda size, batched, x: (checked(x), True))
    if jax.__version_info__ >= (0, 12):
        assert [error_of(jax.jit(function), x) for x in (1.0, -1.0)] == [None, "negative"]
    else:
        with pytest.raises(NotImplementedError, match="custom_vmap"):
            jax.jit(function)(1.0)


def test_export_is_refused():
    with pytest.raises(NotImplementedError, match="set_error_if"):
        jax.export.export(jax.jit(checked))(1.0)


def test_shard_map_is_refused_even_with_a_cached_trace():
    compiled = jax.jit(checked)
    compiled(np.float32([1]))
    mesh = jax.sharding.Mesh(jax.devices()[:1], "x")
    mapped = jax.shard_map(compiled, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
    for function in (mapped, jax.jit(mapped)):
        with pytest.raises(NotImplementedError, match="shard_map"):
            function(jnp.float32([1]))
