"""`shard_map`, `pmap` and their collectives. Behaviours, because only a worker is sure to have several devices."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from test_jax_constructs import assert_caught, assert_imported, data, only_in_pieces, spoiled
from test_jax_properties import FLOATS, INTEGERS, Draw, wrong

import jitconform as jc
from jitconform.backends.jax import private
from jitconform.backends.jax.importing import interpreter, sharding

with_devices = jc.behaviour(frameworks=["jax"], devices=["cpu"])
X, W = data(16, 8), data(8, 8) / 3
RING = [(n, (n + 1) % 4) for n in range(4)]


def mapped(function, in_specs, out_specs, shape=(4,), **options):
    mesh = jax.make_mesh(shape, ("a", "b")[: len(shape)], (jax.sharding.AxisType.Auto,) * len(shape))
    return jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, **options)


def drawn_collective(draw):
    axes = draw.one("a", "b", ("a", "b"), ("b", "a"))
    groups = draw.one(None, np.reshape(draw.order(4), (2, 2)).tolist()) if len(axes) == 2 else None
    count, axis, tiled = 2 if groups else 2 ** len(axes), draw.number(0, 1), draw.flag()
    pairs = list(enumerate(draw.order(4)))[: draw.number(1, 4)]
    options = {"axis_name": axes, "axis_index_groups": groups}
    collective = draw.in_turn(
        *(partial(each, **options) for each in (lax.psum, lax.pmax, lax.pmin)),
        partial(lax.all_gather, axis=axis, tiled=tiled, **options),
        partial(lax.psum_scatter, scatter_dimension=axis, tiled=tiled, **options),
        partial(lax.all_to_all, split_axis=axis, concat_axis=draw.number(0, 1), tiled=tiled, **options),
        partial(lax.ppermute, axis_name=("a", "b"), perm=pairs),
        lambda x: x + lax.axis_index(axes).astype(x.dtype),
        jax.vmap(partial(lax.psum, axis_name=("a", "rows")), axis_name="rows"),
    )
    spec, blocks = draw.one((P("a", "b"), (2, 2)), (P(("b", "a")), (4, 1)), (P(None, "b"), (1, 2)))
    x = draw.array([count * n for n in blocks], draw.one(*FLOATS, *INTEGERS))
    out = draw.one(P("b", "a"), P(None, ("a", "b")))
    return jax.jit(mapped(lambda x: jnp.atleast_2d(collective(x)), spec, out, (2, 2), check_vma=False)), [x]


def wrong_in_draws(turns):
    with jax.enable_x64(True):
        found = [wrong(*drawn_collective(Draw("collectives", turn))) for turn in turns]
    assert not any(imported.borrowed for imported, _ in found)
    return [each for _, each in found if each]


@with_devices
def test_a_drawn_collective_imports_as_jax_computes_it(backend, monkeypatch):
    assert not wrong_in_draws(range(18))
    monkeypatch.setitem(interpreter._OWN, "pmax", sharding.COLLECTIVES["pmin"])
    assert wrong_in_draws([1])


def step(x, w, spoil=lambda x: x):
    def local(x, w):
        gradient = jax.grad(lambda w: lax.pmean(jnp.mean(jnp.tanh(x @ w) ** 2), "a"))(w)
        return w - spoil(gradient)

    return mapped(local, (P("a"), P()), P())(x, w)


def two_axes(x, w):
    def local(x, w):
        y = lax.psum_scatter(x @ w, "b", scatter_dimension=1, tiled=True)
        return lax.all_to_all(jnp.sin(y), "a", 1, 0, tiled=True)

    return mapped(local, (P("a", "b"), P("b")), P(None, ("b", "a")), (2, 2))(x, w)


def ring(x, w, spoil=lambda x: x, turns=3):
    def turn(h, _):
        h = lax.ppermute(spoil(jnp.sin(h @ w)), "a", RING)
        return h - lax.pmean(h, "a"), None

    return mapped(lambda x: lax.scan(turn, x, length=turns)[0], P("a"), P("a"))(x)


def nested(x, w):
    def inner(x):
        return lax.psum(jnp.sin(x), ("a", "b"))

    split_again = jax.shard_map(inner, in_specs=P(None, "b"), out_specs=P(), axis_names={"b"})
    return mapped(lambda x: split_again(x @ w), P("a"), P(), (2, 2), axis_names={"a"})(x)


def with_pmap(x, w):
    def local(x):
        return lax.psum(jnp.sin(x @ w), "i", axis_index_groups=[[0, 3], [1, 2]]) + lax.all_gather(x, "i")[1]

    return jax.pmap(local, "i")(x.reshape(4, 4, 8))


def apart(x, w, spoil=lambda x: x):
    """The two rows of the mesh take different branches, and leave a loop at different turns."""

    def local(x):
        row = lax.axis_index("a")
        x = lax.cond(row == 0, lambda: lax.psum(x @ w, "b"), lambda: jnp.sin(x))

        def turn(loop):
            return loop[0] + 1, spoil(jnp.cos(lax.psum(loop[1] @ w, "b")))

        return lax.while_loop(lambda loop: loop[0] < 2 + row, turn, (0, x))[1]

    return jax.jit(mapped(local, P(("a", "b")), P(("a", "b")), (2, 2), check_vma=False))(x)


def with_a_ref(x, w):
    def local(ref, x):
        ref[...] += lax.ppermute(x @ w, "a", RING)

    ref = jax.new_ref(x)
    mapped(local, P("a"), None)(ref, x)
    return ref[...]


@with_devices
@pytest.mark.parametrize("function", [step, two_axes, with_pmap])
def test_values_and_gradients_conform_with_nothing_borrowed(backend, function):
    assert_imported(function, X, W, checks=("values", "gradients"))


@with_devices
@pytest.mark.parametrize("function", [nested, apart, with_a_ref])
def test_values_conform_with_nothing_borrowed(backend, function):
    assert_imported(function, X, W, checks="values")


@with_devices
def test_the_gradient_of_a_loop_with_collectives_conforms_in_pieces(backend, monkeypatch):
    only_in_pieces(monkeypatch)
    assert_imported(ring, X, W, checks="gradients")


@with_devices
def test_the_gradient_for_a_reduced_operand_is_summed_over_the_devices(backend):
    def layer(x, w):
        w = jax.sharding.reshard(w, P(reduced={"a"}))
        return jax.sharding.reshard(jax.shard_map(lambda x, w: jnp.sin(x @ w), out_specs=P("a"))(x, w), P())

    with jax.set_mesh(jax.make_mesh((4,), ("a",), (jax.sharding.AxisType.Explicit,))):
        assert_imported(layer, jax.device_put(X, P("a")), jax.device_put(W, P()), checks=("values", "gradients"))


@with_devices
def test_large_cuts_are_handed_out_while_other_devices_wait_in_a_collective(backend, monkeypatch):
    only_in_pieces(monkeypatch)
    assert_imported(step, data(1024, 256), data(256, 256) / 16, checks="values")


@with_devices
def test_a_long_ring_is_judged_turn_by_turn_on_each_device(backend):
    (result,) = assert_imported(partial(ring, turns=40), X, W * 4, checks="values")
    assert result.resolution < 1e-3 and result.distance.compiled > 0.01


@with_devices
@pytest.mark.parametrize("function", [step, partial(ring, turns=40), apart], ids=["step", "ring", "apart"])
def test_a_fault_inside_is_caught(backend, function):
    assert_caught(partial(function, spoil=spoiled), X, W * 4)


@with_devices
def test_an_eager_run_compiles_no_op_twice(backend):
    compiles, function = [], mapped(lambda x: lax.psum(jnp.sin(x), "a"), P("a"), P())

    def note(event, duration, **details):
        compiles.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    with private.eager_shard_maps():
        function(X)
        first = len(compiles)
        function(X)
    jax.monitoring.unregister_event_duration_listener(note)
    assert len(compiles) == first > 0


@with_devices
def test_each_device_draws_from_its_own_key(backend):
    def local(x, key):
        return lax.psum(x * jax.random.bernoulli(jax.random.fold_in(key, lax.axis_index("a")), 0.5, x.shape), "a")

    function = jax.jit(mapped(local, (P("a"), P()), P()))
    (result,) = jc.assert_conforms(jax=function, args=(X, jax.random.key(0)), checks="values", strict=True).results
    assert result.borrowed == ("random_bits",)


@with_devices
def the_gradient_of_an_explicitly_sharded_result_conforms_outside_its_mesh(backend):
    mesh = jax.make_mesh((4,), ("a",), (jax.sharding.AxisType.Explicit,))
    x = jax.device_put(X, jax.NamedSharding(mesh, P("a")))
    assert jc.check(jax=lambda x: jnp.tanh(x) * x, args=(x,), checks="gradients", strict=True)
