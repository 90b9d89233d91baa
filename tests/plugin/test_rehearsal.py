"""The GPU's path through the harness, with a device that is not the host standing in for it."""

REHEARSAL = {"JITCONFORM_REHEARSAL": "1", "TF_XLA_FLAGS": "--tf_xla_enable_xla_devices"}
SUITE = """
    import os
    import numpy as np, pytest, tensorflow as tf
    import jitconform as jc

    X = np.float32([1, 2])
    with tf.device("/device:XLA_CPU:0"):
        weight = tf.Variable(2.0)

    scaled = jc.case(tf=lambda x: x * weight, args=(X,), checks="values")

    @jc.case(args=(np.float32([-2, 2]), np.float32(3)), checks="values", frameworks="tf")
    def log_of_power(xp, x, n):
        return xp.log(x**n)

    @pytest.fixture
    def made():
        return tf.ones(2) * 2

    @jc.behaviour(frameworks=["tf"])
    def placed(backend, made):
        backend.observe(tf.DeviceSpec.from_string(made.device).device_type)

    @jc.behaviour(frameworks=["tf"], devices=["cpu"])
    def check_follows_the_variables(backend):
        backend.observe(jc.assert_conforms(tf=lambda x: x * weight, args=(X,)).results[0].device)

    @jc.behaviour(frameworks=["jax"], devices=["cpu"])
    def check_follows_committed_arrays(backend):
        jax = backend.module
        free, committed = jax.numpy.ones(2), jax.device_put(X, jax.devices("cpu")[-1])
        calls = (lambda x: x * free, X), (lambda x: x * committed, X), (lambda x: x * x, committed)
        devices = [jc.assert_conforms(jax=jax.jit(f), args=(x,)).results[0].device for f, x in calls]
        elsewhere = jc.check(jax=jax.jit(calls[1][0]), args=(X,), checks="gradients", devices="cpu").results[0]
        assert not jc.check(tf=lambda x: x, jax=calls[1][0], args=(X,), checks="values").ok
        backend.observe(f"{' '.join(devices)}; {elsewhere.message}")
"""
LEDGER = """
    [[fault]]
    name = "sign"
    cells = ["log_of_power[values-tf-cpu-*]"]
    devices = { cpu = "seen", gpu = "expected" }
    reason = "The sign is lost."
    outcome = "diverges"
    kind = "nan-dropped"
"""


def test_variables_fixtures_the_ledger_and_scripts_follow_the_device(project):
    made = project({"test_it.py": SUITE, "known.toml": LEDGER})
    run = made.run("pytest --jit-device=cpu,gpu --jit-ledger=known.toml --jit-strict --jit-json=r.json", **REHEARSAL)
    seen = {name: r["observed"] or r["known"] or r["outcome"] for name, r in run.results.items() if not r["caller"]}
    assert seen == {
        "scaled[values-tf-cpu-float32]": "skipped",
        "scaled[values-tf-gpu-float32]": "conforms",
        "log_of_power[values-tf-cpu-float32]": ["sign"],
        "log_of_power[values-tf-gpu-float32]": ["sign"],
        "placed[tf-cpu]": "CPU",
        "placed[tf-gpu]": "XLA_CPU",
        "check_follows_the_variables[tf-cpu]": "gpu",
        "check_follows_committed_arrays[jax-cpu]": "cpu gpu gpu; its weights are on the GPU",
    }
    assert run.status == 0 and "This was a rehearsal" in run.output

    explained = made.run("jitconform explain 'it::log_of_power[values-tf-gpu-float32]' --seconds=1", **REHEARSAL)
    assert explained.status == 0
    assert "XLA_CPU:0" in explained.output and "enable_tensor_float_32_execution(False)" in explained.output


def test_a_run_on_the_cpu_hides_every_card_from_its_worker(project):
    source = """
        import os
        import jitconform as jc

        @jc.behaviour(frameworks=["jax"])
        def sees(backend):
            backend.observe(repr([os.environ["CUDA_VISIBLE_DEVICES"], os.environ["JAX_PLATFORMS"]]))
    """
    made = project({"test_it.py": source}, frameworks=False)
    run = made.run("pytest --jit-device=cpu --jit-json=r.json", CUDA_VISIBLE_DEVICES="0", JAX_PLATFORMS="cuda")
    assert run.results["sees[jax-cpu]"]["observed"] == "['', 'cpu']"
