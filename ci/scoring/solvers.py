"""Small uses of JAX's solver, sampling and kernel libraries, each with one planted fault and an honest twin."""

import blackjax
import diffrax
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import numpyro
import numpyro.distributions as dist
import optimistix as optx
import scipy.linalg
import scipy.stats
from jax.experimental import pallas as pl
from numpyro.infer.util import log_density, potential_energy


def ode_with_a_custom_vector_field(bug: bool) -> dict:
    """The backward rule of the saturating uptake term is 3% too large."""

    @jax.custom_vjp
    def uptake(y):
        return y / (1 + y)

    def backward(y, g):
        return (g * (1.03 if bug else 1.0) / (1 + y) ** 2,)  # fault

    uptake.defvjp(lambda y: (uptake(y), y), backward)

    def f(y0, rate):
        term = diffrax.ODETerm(lambda t, y, k: -k * uptake(y))
        return diffrax.diffeqsolve(term, diffrax.Heun(), 0.0, 1.0, 0.25, y0, args=rate, max_steps=4).ys[0]

    return {"jax": f, "args": (np.float32([0.5, 1.0, 2.0]), np.float32([0.8, 1.1, 0.6]))}


def ode_of_draining_tanks(bug: bool) -> dict:
    """The outflow takes the root of an empty tank's level in the unselected branch, so the gradient is NaN."""

    def outflow(t, level, k):
        wet = level > 0
        speed = jnp.sqrt(level if bug else jnp.where(wet, level, 1.0))  # fault
        return jnp.where(wet, -k * speed, 0.0)

    def f(level, k):
        term = diffrax.ODETerm(outflow)
        return diffrax.diffeqsolve(term, diffrax.Euler(), 0.0, 1.0, 0.25, level, args=k, max_steps=4).ys[0]

    return {"jax": f, "args": (np.float32([2.0, -0.1, 1.0]), np.float32([0.5, 0.4, 0.3]))}


def ode_that_replaces_a_runge_kutta_loop(bug: bool) -> dict:
    """The rewrite in diffrax evaluates the pendulum's damping on the angle, not on the velocity."""

    def old(y, damping):
        def field(y):
            return jnp.stack([y[1], -jnp.sin(y[0]) - damping * y[1]])

        for _ in range(4):
            y = y + 0.25 * field(y + 0.125 * field(y))
        return y

    def field(t, y, damping):
        angle, velocity = y
        friction = damping * (angle if bug else velocity)  # fault
        return jnp.stack([velocity, -jnp.sin(angle) - friction])

    def new(y, damping):
        term = diffrax.ODETerm(field)
        return diffrax.diffeqsolve(term, diffrax.Midpoint(), 0.0, 1.0, 0.25, y, args=damping, max_steps=4).ys[0]

    return {"jax": new, "original": old, "args": (np.float32([1.0, 0.3]), np.float32(0.2))}


def root_of_keplers_equation(bug: bool) -> dict:
    """The tangent solve of the implicit derivative multiplies by the Jacobian where it should divide."""

    def f(mean, eccentricity):
        def residual(anomaly):
            return anomaly - eccentricity * jnp.sin(anomaly) - mean

        def solve(g, start):
            return optx.root_find(lambda y, _: g(y), optx.Newton(1e-6, 1e-6), start, max_steps=12, throw=False).value

        def tangent_solve(g, y):
            slope = g(jnp.ones_like(y))
            return y * slope if bug else y / slope  # fault

        return jax.lax.custom_root(residual, mean, solve, tangent_solve)

    return {"jax": f, "args": (np.float32([0.4, 1.0, 2.5]), np.float32([0.3, 0.2, 0.5]))}


def fixed_point_of_an_equilibrium_layer(bug: bool) -> dict:
    """The activation's forward rule lacks the term from its gate."""

    @jax.custom_jvp
    def swish(x):
        return x * jax.nn.sigmoid(x)

    @swish.defjvp
    def swish_jvp(primals, tangents):
        (x,), (dx,) = primals, tangents
        gate = jax.nn.sigmoid(x)
        slope = gate if bug else gate + x * gate * (1 - gate)  # fault
        return swish(x), slope * dx

    def f(w, x):
        def layer(z, args):
            return swish(args[0] @ z + args[1])

        solver = optx.FixedPointIteration(1e-6, 1e-6)
        return optx.fixed_point(layer, solver, jnp.zeros_like(x), args=(w, x), max_steps=32).value

    w = np.float32([[0.1, -0.2, 0.05], [0.15, 0.1, -0.1], [-0.05, 0.2, 0.1]])
    return {"jax": f, "args": (w, np.float32([0.7, -0.4, 1.2]))}


def least_squares_against_polyfit(bug: bool) -> dict:
    """The observations pass through bfloat16 before the line is fitted."""

    def f(t, y):
        observed = y.astype(jnp.bfloat16).astype(y.dtype) if bug else y  # fault

        def residuals(p, data):
            return p[0] * data[0] + p[1] - data[1]

        solver = optx.GaussNewton(1e-4, 1e-4)
        return optx.least_squares(residuals, solver, jnp.zeros(2, y.dtype), args=(t, observed), max_steps=8).value

    t, y = np.float32([-1.0, -0.4, 0.1, 0.7, 1.3]), np.float32([-0.93, 0.21, 1.37, 2.33, 3.71])
    return {"jax": f, "reference": lambda t, y: np.polyfit(t, y, 1), "args": (t, y)}


def linear_solve_with_a_transpose_rule(bug: bool) -> dict:
    """The transposed solve uses the matrix itself, which is not symmetric."""

    def f(a, b):
        def solve(_, rhs):
            return lx.linear_solve(lx.MatrixLinearOperator(a), rhs, lx.LU()).value

        def transpose_solve(_, rhs):
            matrix = a if bug else a.T  # fault
            return lx.linear_solve(lx.MatrixLinearOperator(matrix), rhs, lx.LU()).value

        return jax.lax.custom_linear_solve(lambda x: a @ x, b, solve, transpose_solve)

    a = np.float32([[4.0, 1.0, -0.5], [0.2, 3.0, 0.8], [1.1, -0.3, 5.0]])
    return {"jax": f, "args": (a, np.float32([1.0, -2.0, 0.5]))}


def tridiagonal_solve_that_replaces_a_dense_one(bug: bool) -> dict:
    """The rewrite swaps the lower and the upper diagonal."""

    def old(diagonal, lower, upper, b):
        return jnp.linalg.solve(jnp.diag(diagonal) + jnp.diag(lower, -1) + jnp.diag(upper, 1), b)

    def new(diagonal, lower, upper, b):
        operator = lx.TridiagonalLinearOperator(diagonal, *((upper, lower) if bug else (lower, upper)))  # fault
        return lx.linear_solve(operator, b, lx.Tridiagonal()).value

    bands = np.float32([4.0, 3.5, 5.0, 4.2]), np.float32([-1.0, -0.7, -1.2]), np.float32([0.5, 0.9, 0.3])
    return {"jax": new, "original": old, "args": (*bands, np.float32([1.0, 2.0, -1.0, 0.5]))}


def gaussian_process_weights_against_scipy(bug: bool) -> dict:
    """The kernel's squared distances are expanded, which cancels for points far from the origin."""

    def reference(x, y):
        gram = np.exp(-0.5 * (x[:, None] - x[None, :]) ** 2) + 0.5 * np.eye(len(x))
        return scipy.linalg.solve(gram, y, assume_a="pos")

    def f(x, y):
        u, v = x[:, None], x[None, :]
        squared = u * u + v * v - 2 * u * v if bug else (u - v) ** 2  # fault
        gram = jnp.exp(-0.5 * squared) + 0.5 * jnp.eye(len(x), dtype=x.dtype)
        operator = lx.MatrixLinearOperator(gram, lx.positive_semidefinite_tag)
        return lx.linear_solve(operator, y, lx.Cholesky()).value

    x, y = np.float32([500.1, 500.9, 501.6, 502.8]), np.float32([0.3, -0.8, 1.1, 0.6])
    return {"jax": f, "reference": reference, "args": (x, y)}


def regression_with_a_custom_link(bug: bool) -> dict:
    """The forward rule of the Poisson regression's link is 1% too small."""

    @jax.custom_jvp
    def link(x):
        return jnp.log1p(jnp.exp(x))

    @link.defjvp
    def link_jvp(primals, tangents):
        slope = jax.nn.sigmoid(primals[0]) * (0.99 if bug else 1.0)  # fault
        return link(primals[0]), slope * tangents[0]

    def model(x):
        w = numpyro.sample("w", dist.Normal(0.0, 1.0).expand([2]).to_event(1))
        with numpyro.plate("rows", len(x)):
            numpyro.sample("counts", dist.Poisson(link(x @ w)), obs=np.int32([1, 0, 4, 2]))

    def f(w, x):
        return potential_energy(model, (x,), {}, {"w": w})

    x = np.float32([[0.5, 1.0], [-1.2, 0.3], [1.5, 0.8], [0.1, -0.6]])
    return {"jax": f, "args": (np.float32([0.7, -0.2]), x)}


def likelihood_with_missing_observations(bug: bool) -> dict:
    """Missing observations, coded as -1, reach the log-normal density before the mask, so the gradient is NaN."""

    def model(y):
        location = numpyro.sample("location", dist.Normal(0.0, 2.0))
        scale = numpyro.sample("scale", dist.HalfNormal(1.0))
        seen = y > 0
        logs = jnp.log(y if bug else jnp.where(seen, y, 1.0))  # fault
        terms = dist.Normal(location, scale, validate_args=False).log_prob(logs) - logs
        numpyro.factor("y", jnp.where(seen, terms, 0.0).sum())

    def f(location, scale, y):
        return log_density(model, (y,), {}, {"location": location, "scale": scale})[0]

    return {"jax": f, "args": (np.float32(0.3), np.float32(0.8), np.float32([1.4, -1.0, 0.6, 2.2]))}


def gamma_model_against_scipy(bug: bool) -> dict:
    """The model passes SciPy's scale where NumPyro takes a rate."""

    def reference(shape, scale, y):
        return scipy.stats.expon.logpdf(shape) + scipy.stats.gamma.logpdf(y, shape, scale=scale).sum()

    def model(scale, y):
        shape = numpyro.sample("shape", dist.Exponential(1.0))
        numpyro.sample("y", dist.Gamma(shape, scale if bug else 1 / scale), obs=y)  # fault

    def f(shape, scale, y):
        return log_density(model, (scale, y), {}, {"shape": shape})[0]

    args = np.float32(2.5), np.float32(1.3), np.float32([1.4, 3.1, 0.6, 2.2])
    return {"jax": f, "reference": reference, "args": args}


def leapfrog_that_replaces_a_plain_loop(bug: bool) -> dict:
    """The rewrite gives BlackJAX the mass where it takes the inverse mass."""

    def logdensity(q):
        return -0.5 * jnp.sum(q**2) - 0.1 * jnp.sum(q**4)

    def old(q, p, mass):
        for _ in range(3):
            p = p + 0.125 * jax.grad(logdensity)(q)
            q = q + 0.25 * p / mass
            p = p + 0.125 * jax.grad(logdensity)(q)
        return q, p

    def new(q, p, mass):
        metric = blackjax.mcmc.metrics.default_metric(mass if bug else 1 / mass)  # fault
        step = blackjax.mcmc.integrators.velocity_verlet(logdensity, metric.kinetic_energy)
        state = blackjax.mcmc.integrators.new_integrator_state(logdensity, q, p)
        state = jax.lax.fori_loop(0, 3, lambda _, state: step(state, 0.25), state)
        return state.position, state.momentum

    args = np.float32([0.5, -1.0, 0.2]), np.float32([0.3, 0.8, -1.1]), np.float32([1.5, 0.7, 2.0])
    return {"jax": new, "original": old, "args": args}


def langevin_step_with_a_custom_score(bug: bool) -> dict:
    """The backward rule of the log density has the wrong sign on its quartic term, so the sampler drifts wrongly."""

    @jax.custom_vjp
    def logdensity(q):
        return -0.5 * jnp.sum(q**2) - 0.1 * jnp.sum(q**4)

    def backward(q, g):
        return (g * (-q + (0.4 if bug else -0.4) * q**3),)  # fault

    logdensity.defvjp(lambda q: (logdensity(q), q), backward)

    def f(q):
        sampler = blackjax.mala(logdensity, 0.05)
        state, _ = sampler.step(jax.random.key(0), sampler.init(q))
        return state.position, state.logdensity

    return {"jax": f, "args": (np.float32([0.5, -1.0, 0.8]),)}


def hamiltonian_step_with_a_cast(bug: bool) -> dict:
    """The rewritten log density computes its logits in bfloat16."""
    signs = np.float32([1, -1, 1, 1])

    def transition(logdensity, w):
        sampler = blackjax.hmc(logdensity, 0.125, jnp.ones_like(w), 3)
        state, _ = sampler.step(jax.random.key(1), sampler.init(w))
        return state.position

    def old(w, x):
        return transition(lambda w: -jnp.sum(jnp.log1p(jnp.exp(-signs * (x @ w)))) - 0.5 * w @ w, w)

    def new(w, x):
        def logdensity(w):
            logits = (x.astype(jnp.bfloat16) @ w.astype(jnp.bfloat16)).astype(w.dtype) if bug else x @ w  # fault
            return jnp.sum(jax.nn.log_sigmoid(signs * logits)) - 0.5 * jnp.sum(w**2)

        return transition(logdensity, w)

    x = np.float32([[0.53, 1.07], [-1.21, 0.33], [1.49, 0.81], [0.13, -0.67]])
    return {"jax": new, "original": old, "args": (np.float32([0.71, -0.23]), x)}


def kernel_with_an_index_map(bug: bool) -> dict:
    """The bias's index map follows the grid's row, not its column."""

    def kernel(x_ref, bias_ref, out_ref):
        out_ref[...] = jnp.tanh(x_ref[...] + bias_ref[...])

    def f(x, bias):
        tile = pl.BlockSpec((2, 4), lambda i, j: (i, j))
        strip = pl.BlockSpec((1, 4), lambda i, j: (0, i if bug else j))  # fault
        shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return pl.pallas_call(kernel, shape, grid=(2, 2), in_specs=[tile, strip], out_specs=tile, interpret=True)(
            x, bias
        )

    x = np.linspace(-1.5, 1.5, 32, dtype=np.float32).reshape(4, 8)
    bias = np.float32([[0.3, -0.2, 0.5, 0.1, -0.7, 0.4, 0.9, -0.6]])
    return {"jax": f, "original": lambda x, bias: jnp.tanh(x + bias), "args": (x, bias)}


def kernel_with_an_accumulator(bug: bool) -> dict:
    """The tiled matmul overwrites its accumulator, and keeps only the last block's product."""

    def kernel(a_ref, b_ref, out_ref):
        @pl.when(pl.program_id(0) == 0)
        def _():
            out_ref[...] = jnp.zeros_like(out_ref)

        product = a_ref[...] @ b_ref[...]
        out_ref[...] = product if bug else out_ref[...] + product  # fault

    def f(a, b):
        return pl.pallas_call(
            kernel,
            jax.ShapeDtypeStruct((4, 4), a.dtype),
            grid=(2,),
            in_specs=[pl.BlockSpec((4, 4), lambda k: (0, k)), pl.BlockSpec((4, 4), lambda k: (k, 0))],
            out_specs=pl.BlockSpec((4, 4), lambda k: (0, 0)),
            interpret=True,
        )(a, b)

    a = np.sin(np.arange(1, 33, dtype=np.float32)).reshape(4, 8)
    b = np.cos(np.arange(1, 33, dtype=np.float32) ** 2).reshape(8, 4)
    return {"jax": f, "original": jnp.matmul, "args": (a, b)}


def kernel_with_a_backward_kernel(bug: bool) -> dict:
    """The backward kernel of RMS normalisation lacks the term from the norm."""

    def forward_kernel(x_ref, out_ref):
        x = x_ref[...]
        out_ref[...] = x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-5)

    def backward_kernel(x_ref, g_ref, out_ref):
        x, g = x_ref[...], g_ref[...]
        r = jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-5)
        out_ref[...] = g * r if bug else g * r - x * r**3 * jnp.mean(g * x, axis=-1, keepdims=True)  # fault

    def launch(kernel, *arrays):
        rows = pl.BlockSpec((1, 4), lambda i: (i, 0))
        shape = jax.ShapeDtypeStruct(arrays[0].shape, arrays[0].dtype)
        specs = [rows] * len(arrays)
        return pl.pallas_call(kernel, shape, grid=(2,), in_specs=specs, out_specs=rows, interpret=True)(*arrays)

    @jax.custom_vjp
    def f(x):
        return launch(forward_kernel, x)

    f.defvjp(lambda x: (f(x), x), lambda x, g: (launch(backward_kernel, x, g),))
    return {"jax": f, "args": (np.float32([[0.5, -1.0, 2.0, 0.3], [1.2, 0.7, -0.4, -1.6]]),)}


PAIRS = {
    f.__name__: f
    for f in (
        ode_with_a_custom_vector_field,
        ode_of_draining_tanks,
        ode_that_replaces_a_runge_kutta_loop,
        root_of_keplers_equation,
        fixed_point_of_an_equilibrium_layer,
        least_squares_against_polyfit,
        linear_solve_with_a_transpose_rule,
        tridiagonal_solve_that_replaces_a_dense_one,
        gaussian_process_weights_against_scipy,
        regression_with_a_custom_link,
        likelihood_with_missing_observations,
        gamma_model_against_scipy,
        leapfrog_that_replaces_a_plain_loop,
        langevin_step_with_a_custom_score,
        hamiltonian_step_with_a_cast,
        kernel_with_an_index_map,
        kernel_with_an_accumulator,
        kernel_with_a_backward_kernel,
    )
}
