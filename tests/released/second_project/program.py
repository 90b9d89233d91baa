"""A user's program. It uses the names and arguments that the first release did not have."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf

import jitconform as jc

X = np.float32([[1, 2], [3, 4]])
VALUES = {"args": (X,), "checks": "values"}


def build():
    import keras

    return keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])


def main():
    report = jc.check(jax=jnp.sqrt, **VALUES, strict=True, resolution=1e-4, speed=True)
    (result,) = report.results
    assert isinstance(report, jc.Report) and isinstance(result, jc.Result) and report.ok
    assert result.outcome is jc.Outcome.CONFORMS and result.resolution < 1e-4 and result.speed.with_xla.median > 0
    assert (result.caveats, result.caveat_messages, result.disallowed, result.borrowed) == ((), (), (), ())

    # Caveats.
    branching = {"jax": lambda x, n: x * 2 if n > 0 else x, "args": (X, 1.5), "checks": "values"}
    assert jc.check(**branching).ok and jc.check(**branching, strict=True, allow=("static-value",)).ok
    with pytest.raises(jc.ConformanceError) as caught:
        jc.assert_conforms(**branching, strict=True)
    (result,) = caught.value.report.results
    assert (result.outcome, result.caveats, result.disallowed) == ("conforms", ("static-value",), ("static-value",))

    straight_through = jax.custom_jvp(lambda x: jnp.tanh(x))
    straight_through.defjvp(lambda primals, tangents: (straight_through(*primals), *tangents))
    surrogate = {"jax": straight_through, "args": (X,), "checks": "gradients", "strict": True}
    assert not jc.check(**surrogate).ok and jc.check(**surrogate, allow=("custom-derivative",)).ok

    # Other ways of compiling.
    plain = tf.function(tf.exp)
    assert not jc.check(tf=plain, **VALUES).ok and jc.check(tf=plain, **VALUES, jit_compile=True).ok
    assert [r.check for r in jc.check(tf=tf.exp, **VALUES, compile_for="h100").results] == ["compile_only"]
    assert jc.check(lambda xp, x: xp.sum(x, axis=0), **VALUES, shard_axis=0).ok
    assert jc.check(jax=jnp.tanh, args=(jc.floats(None, 3),), checks="values", dtypes="float32").ok

    # A failure, and what is known of it.
    report = jc.check(tf=lambda x: tf.reduce_max(x, 1), args=(np.float32([[1, np.nan, 2]] * 2),), checks="values")
    assert all(f.name and f.op and f.reason and str(f) for f in report.known_faults()) and report.known_faults()
    wrong = jc.check(jax=jnp.sin, reference=np.cos, **VALUES)
    assert str(wrong.explain(wrong.results[0], output="bugs", absltest=False)) and Path("bugs").is_dir()

    assert jc.check_backends(build, inputs=X, checks="values", seed=1, strict=True).ok
    print("reached the end")


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 2)
    main()
