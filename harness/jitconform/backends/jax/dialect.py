"""The templates for scripts in JAX, and JAX's form for bug reports."""

from jitconform.backends.gpus import is_rehearsal
from jitconform.backends.scripts import Dialect, ReportForm

DIALECT = Dialect(
    alias="jax",
    imports="import jax",
    compiler="jax.jit",
    compiles_eager_ops=True,
    extended_dtype=lambda name: f"jax.numpy.{name}",
    tensor="jax.numpy.asarray({array})",
    to_numpy="np.asarray({tensor})",
    wide='jax.config.update("jax_enable_x64", True)',
    only_the_cpu='jax.config.update("jax_platforms", "cpu")',
    on_gpu="jax.default_device({})".format('jax.devices("cpu")[-1]' if is_rehearsal() else 'jax.devices("gpu")[0]'),
    without_tf32='jax.config.update("jax_default_matmul_precision", "highest")',
    jit="jax.jit({function}{options})",
    signature="",
    spec="",
    eagerly="with jax.disable_jit():\n    eager = {call}",
    vectorised="jax.vmap({function})({batches})",
    sharded=(
        "def split(x, axis={axis}):\n"
        "    axes = [None] * x.ndim\n"
        "    if -x.ndim <= axis < x.ndim:\n"
        '        axes[axis] = "all"\n'
        '    mesh = jax.sharding.Mesh(jax.devices(), ("all",))\n'
        "    return jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.P(*axes)))\n"
        "\n"
        "# Split along an axis that it lacks, a result is gathered.\n"
        "return jax.tree.map(lambda y: split(split(y), y.ndim), {function}(*map(split, [{arguments}])))"
    ),
    cpus='jax.config.update("jax_num_cpu_devices", {count})',
    scan="jax.lax.scan(lambda carry, x: ({step}(carry, x),) * 2, [{init}], [{xs}])[1]",
    cond="jax.lax.cond({condition}, {if_true}, {if_false}, {operands})",
    while_loop="jax.lax.while_loop({condition}, {step}, [{init}])",
    derivatives={
        "reverse": (
            "_, pullback = jax.vjp(lambda {sources}: {results}, {sources})\nreturn list(pullback([{directions}]))"
        ),
        "forward": "return jax.jvp(lambda {sources}: {results}, [{sources}], [{directions}])[1]",
    },
    conjugate="",
    form=ReportForm(
        "https://github.com/jax-ml/jax/issues/new/choose",
        {
            "Description": "{behaviour}\n\n{script}\n\nIt ends with:\n\n{log}\n\n{cause}",
            "System info (python version, jaxlib version, accelerator, etc.)": "{system}",
        },
    ),
)
