"""TensorFlow's kernels that update variables in place, against the formulas in their documentation."""

from functools import cache

import numpy as np
import pytest

import jitconform as jc

from ..frameworks import tf

pytestmark = pytest.mark.jit_depth("default")

X, POSITIVE, SMALL = jc.floats(5, 4), jc.floats(5, 4, low=0.5, high=2), jc.floats(5, 4, low=-0.5, high=0.5)
UPDATES, ROWS = jc.floats(3, 4), np.int32([4, 0, 2])


def in_place(name, update, reference, state, *others):
    """`update(*variables, *others)` is called with `state` in the variables. `reference` returns their new values."""

    @cache
    def variables():
        with tf.init_scope():
            return [tf.Variable(tf.zeros(each.shape)) for each in state]

    def call(state, *others):
        for variable, value in zip(variables(), state, strict=True):
            variable.assign(value)
        update(*variables(), *others)
        return [variable.read_value() for variable in variables()]

    call.__name__ = name
    return jc.case(
        tf=call,
        reference=lambda state, *others: list(reference(*state, *others)),
        args=(state, *others),
        checks="values",
        dtypes="float32",
    )


def optimizer(name, reference, gradient="grad", **given):
    """The generators among `given` are its variables. `reference` takes those, the gradient, and then the rest."""
    state = {key: x for key, x in given.items() if hasattr(x, "shape")}
    numbers = {key: x for key, x in given.items() if key not in state}

    def update(*arrays):
        handles = {key: variable.handle for key, variable in zip(state, arrays, strict=False)}
        getattr(tf.raw_ops, f"ResourceApply{name}")(**handles, **numbers, **{gradient: arrays[-1]})

    return in_place(name, update, lambda *arrays: reference(*arrays, *numbers.values()), list(state.values()), X)


def shrunk(x, by):
    return np.sign(x) * np.maximum(np.abs(x) - by, 0)


def momentum(x, total, g, lr, decay):
    return x - lr * (total := decay * total + g), total


def keras_momentum(x, step, g, lr, decay):
    return x + (step := decay * step - lr * g), step


def adagrad(x, squares, g, lr, epsilon=0):
    return x - lr * g / (np.sqrt(squares := squares + g * g) + epsilon), squares


def proximal(x, g, lr, l1, l2):
    return [shrunk(x - lr * g, lr * l1) / (1 + lr * l2)]


def proximal_adagrad(x, squares, g, lr, l1, l2):
    return *proximal(x, g, lr / np.sqrt(squares := squares + g * g), l1, l2), squares


def dual_averaging(x, total, squares, g, lr, l1, l2, step):
    total, squares = total + g, squares + g * g
    return -lr * shrunk(total, l1 * step) / (l2 * step * lr + np.sqrt(squares)), total, squares


def adadelta(x, squares, steps, g, lr, rho, epsilon):
    squares = rho * squares + (1 - rho) * g * g
    step = np.sqrt((steps + epsilon) / (squares + epsilon)) * g
    return x - lr * step, squares, rho * steps + (1 - rho) * step * step


def adam(x, m, v, g, power1, power2, lr, beta1, beta2, epsilon):
    m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
    return x - lr * np.sqrt(1 - power2) / (1 - power1) * m / (np.sqrt(v) + epsilon), m, v


def adamax(x, m, v, g, power1, lr, beta1, beta2, epsilon):
    m, v = beta1 * m + (1 - beta1) * g, np.maximum(beta2 * v, np.abs(g))
    return x - lr / (1 - power1) * m / (v + epsilon), m, v


def rmsprop(x, squares, step, g, lr, rho, decay, epsilon, mean=0):
    squares = rho * squares + (1 - rho) * g * g
    return x - (step := decay * step + lr * g / np.sqrt(squares - mean * mean + epsilon)), squares, step


def centred_rmsprop(x, mean, squares, step, g, lr, rho, *others):
    x, *slots = rmsprop(x, squares, step, g, lr, rho, *others, mean=(mean := rho * mean + (1 - rho) * g))
    return x, mean, *slots


def ftrl(x, squares, linear, g, lr, l1, l2, power, shrinkage=0):
    more = squares + g * g
    linear = linear + g + 2 * shrinkage * x - (more**-power - squares**-power) / lr * x
    return -shrunk(linear, l1) / (more**-power / lr + 2 * l2), more, linear


def by_sign(factor):
    def step(x, m, g, lr, base, sign_decay, beta):
        m = beta * m + (1 - beta) * g
        return x - lr * factor(base, sign_decay * np.sign(g) * np.sign(m)) * g, m

    return step


# Each number is exact in float32.
LR, EPSILON, PENALTIES = {"lr": 0.125}, {"epsilon": 2.0**-7}, {"l1": 0.25, "l2": 0.5}
BETAS, DECAYS = {"beta1": 0.75, "beta2": 0.875}, {"rho": 0.875, "momentum": 0.5}
SIGNS = {"sign_decay": 0.5, "beta": 0.75}
optimizers = [
    optimizer("GradientDescent", lambda x, g, lr: [x - lr * g], "delta", var=X, alpha=0.125),
    optimizer("ProximalGradientDescent", proximal, "delta", var=X, alpha=0.125, **PENALTIES),
    optimizer("Momentum", momentum, var=X, accum=X, **LR, momentum=0.75),
    optimizer("KerasMomentum", keras_momentum, var=X, accum=X, **LR, momentum=0.75),
    optimizer("Adagrad", adagrad, var=X, accum=POSITIVE, **LR),
    optimizer("AdagradV2", adagrad, var=X, accum=POSITIVE, **LR, **EPSILON),
    optimizer("ProximalAdagrad", proximal_adagrad, var=X, accum=POSITIVE, **LR, **PENALTIES),
    optimizer(
        "AdagradDA",
        dual_averaging,
        var=X,
        gradient_accumulator=X,
        gradient_squared_accumulator=POSITIVE,
        **LR,
        **PENALTIES,
        global_step=3,
    ),
    optimizer("Adadelta", adadelta, var=X, accum=POSITIVE, accum_update=POSITIVE, **LR, rho=0.875, **EPSILON),
    optimizer("Adam", adam, var=X, m=X, v=POSITIVE, beta1_power=0.5, beta2_power=0.75, **LR, **BETAS, **EPSILON),
    optimizer("AdaMax", adamax, var=X, m=X, v=POSITIVE, beta1_power=0.5, **LR, **BETAS, **EPSILON),
    optimizer("RMSProp", rmsprop, var=X, ms=POSITIVE, mom=X, **LR, **DECAYS, **EPSILON),
    optimizer("CenteredRMSProp", centred_rmsprop, var=X, mg=SMALL, ms=POSITIVE, mom=X, **LR, **DECAYS, **EPSILON),
    optimizer("Ftrl", ftrl, var=X, accum=POSITIVE, linear=X, **LR, **PENALTIES, lr_power=-0.5),
    optimizer("FtrlV2", ftrl, var=X, accum=POSITIVE, linear=X, **LR, **PENALTIES, lr_power=-0.5, l2_shrinkage=0.25),
    optimizer("AddSign", by_sign(np.add), var=X, m=X, **LR, alpha=1.5, **SIGNS),
    optimizer("PowerSign", by_sign(lambda log, sign: np.exp(log * sign)), var=X, m=X, **LR, logbase=0.5, **SIGNS),
]


def scatter(name, combine):
    def update(variable, rows):
        method = getattr(variable, f"scatter_{name}")
        method(ROWS[:, None], rows) if name.startswith("nd") else method(tf.IndexedSlices(rows, ROWS))

    def reference(x, rows):
        (x := x.copy())[ROWS] = combine(x[ROWS], rows)
        return [x]

    return in_place(name, update, reference, [X], UPDATES)


COMBINATIONS = {"add": np.add, "sub": np.subtract, "update": lambda old, new: new}
scatters = [
    *(scatter(prefix + name, combine) for name, combine in COMBINATIONS.items() for prefix in ("", "nd_")),
    *map(scatter, ("mul", "div", "max", "min"), (np.multiply, np.divide, np.maximum, np.minimum)),
]

assignments = [
    in_place("add", lambda variable, y: variable.assign_add(y), lambda x, y: [x + y], [X], X),
    in_place("sub", lambda variable, y: variable.assign_sub(y), lambda x, y: [x - y], [X], X),
    in_place(
        "slice",
        lambda variable, rows: variable[::-2].assign(rows),
        lambda x, rows: [np.stack([rows[2], x[1], rows[1], x[3], rows[0]])],
        [X],
        UPDATES,
    ),
    in_place(
        "gather",
        lambda table, rows: rows.assign(table.sparse_read(ROWS)),
        lambda table, _: [table, table[ROWS]],
        [X, UPDATES],
    ),
]


@jc.behaviour(frameworks=["tf"])
def a_compiled_function_can_ask_about_a_variable(backend):
    handle = (variable := tf.Variable(tf.ones((2, 3)))).handle
    ask = backend.jit(lambda: (tf.raw_ops.VariableShape(input=handle), variable.is_initialized()))
    assert [backend.numpy(each).tolist() for each in ask()] == [[2, 3], True]


@jc.behaviour(frameworks=["tf"])
def only_the_chosen_branch_of_a_switch_assigns(backend):
    variable = tf.Variable(1.0)
    branches = [lambda step=step: variable.assign_add(step) for step in (10.0, 20.0, 40.0)]
    backend.jit(lambda index: tf.switch_case(index, branches))(tf.constant(1))
    assert variable.numpy() == 21
