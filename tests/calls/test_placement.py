"""An argument stays where the user put it. Behaviours, because only a worker is sure to have several devices."""

import numpy as np

import jitconform as jc

X = np.float32([[0.3, -1.2, 2.1], [0.7, 0.1, -0.4]])


def only(**options):
    (result,) = jc.check(checks="values", **options).results
    return result


@jc.behaviour(frameworks=["jax"], devices=["cpu"])
def test_an_argument_keeps_its_sharding(backend):
    jax, jnp = backend.module, backend.module.numpy
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:4]), "rows")
    x = np.arange(64, dtype=np.float32).reshape(16, 4) / 7
    sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P("rows")))

    def shifted(x):
        return x.at[:-1].set(x[1:]).at[-1].set(7.0)

    is_right = np.array_equal(jax.jit(shifted)(sharded), shifted(jnp.asarray(x)))
    assert only(jax=shifted, args=(sharded,)).outcome == ("conforms" if is_right else "diverges")

    def block_sums(x, *, bug):
        def local(block):
            return block.sum(0) if bug and not jax.config.jax_disable_jit else jax.lax.psum(block.sum(0), "rows")

        return jax.shard_map(local, mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P(), check_vma=False)(x)

    seen = []
    spy = jax.jit(lambda x: jax.debug.inspect_array_sharding(x, callback=seen.append) or x * 2)
    assert only(jax=spy, args=(sharded,)).ok and any(len(each.device_set) == 4 for each in seen)
    outcomes = [only(jax=lambda x, bug=bug: block_sums(x, bug=bug), args=(sharded,)).outcome for bug in (False, True)]
    assert outcomes == ["conforms", "diverges"]


@jc.behaviour(devices=["cpu"])
def test_an_argument_stays_on_its_device(backend):
    seen, tf, jax = set(), backend.module, backend.module
    if backend.name == "tf":
        with tf.device("CPU:2"):
            x = tf.identity(X)
        only(tf=lambda x: seen.add(x.device[-5:]) or x * 2, args=(x,))
        assert "CPU:2" in seen
    else:
        first, second = (jax.device_put(X, device) for device in jax.devices("cpu")[1:3])
        assert only(jax=jax.numpy.add, args=(first, first)).outcome == "conforms"
        assert "incompatible devices" in only(jax=jax.numpy.add, args=(first, second)).message
