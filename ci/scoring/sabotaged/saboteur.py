"""Makes this process go wrong as `SABOTAGE` says. A result is spoiled where it leaves the framework's executable."""

import os
import resource
import signal
import sys

import numpy as np

SABOTAGE = os.environ["SABOTAGE"]
SPOILS = {
    "nan": lambda x: x * np.nan,
    "zeros": lambda x: x * 0,
    "negated": lambda x: -x,
    "one-percent": lambda x: x * 1.01,
    "one-element": lambda x: x + (np.arange(x.size).reshape(x.shape) == x.size // 2) * np.abs(x).max(),
    "lost-update": lambda x: x,
}


def install(framework, counter):
    from jitconform.backends.jax.importing import primitives
    from jitconform.model.run import phase_listeners
    from jitconform.oracle.derived import DerivedOracle

    if SABOTAGE in SPOILS:
        (_spoil_tensorflow if framework == "tf" else _spoil_jax)(counter)
    elif SABOTAGE == "importer-raises" and framework == "jax":
        primitives.PRIMITIVES["tanh"] = _raise
    elif SABOTAGE == "importer-raises":
        from jitconform.backends.tf.importing import interpreter

        interpreter.OPS["Tanh"] = _raise
    elif SABOTAGE == "oracle-raises":
        DerivedOracle.compare = _raise
    elif SABOTAGE == "disk-full":
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    elif SABOTAGE == "dies-in-judge":
        DerivedOracle.compare = _die
    elif SABOTAGE == "dies-in-load" and "jitconform.worker.serving" in sys.modules and os.getsid(0) == os.getpid():
        _die()
    elif SABOTAGE.startswith("dies-in-"):
        phase_listeners.append(lambda phase: f"dies-in-{phase}" == SABOTAGE and _die())


def _raise(*_, **__):
    raise TypeError("a planted bug")


def _die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def _spoiled(array):
    array = np.asarray(array)
    return SPOILS[SABOTAGE](array.astype(np.float64)).astype(array.dtype)


def _spoil_tensorflow(counter):
    import tensorflow as tf
    from tensorflow.python.eager.polymorphic_function.atomic_function import AtomicFunction

    real = AtomicFunction.call_flat

    def call_flat(function, *args):
        results = real(function, *args)
        is_compiled = "_XlaMustCompile" in function.cached_definition.attr and tf.executing_eagerly()
        # The oracle compiles a random op alone to learn its draws. That is not the function under test.
        if not is_compiled or function.graph.name == "stateless_draw":
            return results
        if SABOTAGE == "lost-update":
            counter.assign_sub(1.0)
        with tf.device(results[0].device):
            return [tf.constant(_spoiled(results[0].numpy())), *results[1:]]

    AtomicFunction.call_flat = call_flat


def _spoil_jax(counter):
    import jax

    from jitconform.backends.jax import calls, intercepting

    def spoiled(result):
        if SABOTAGE == "lost-update":
            counter[...] -= 1
        return jax.tree.map(lambda x: jax.device_put(_spoiled(x), x.sharding), result)

    class Spoiling:
        def __init__(self, compiled):
            self.compiled, self.trace = compiled, compiled.trace

        def __call__(self, *args):
            return spoiled(self.compiled(*args))

    launch, start = calls.launch, intercepting._Jitted.__init__
    calls.launch = lambda *args: spoiled(launch(*args))
    intercepting._Jitted.__init__ = lambda self, compiled, *rest: start(self, Spoiling(compiled), *rest)
