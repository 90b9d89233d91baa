"""Every mechanism in every scenario, recorded as raised, dropped, invented or refused."""

import re
from dataclasses import replace

import pytest

import jitconform as jc

from .mechanisms import MESSAGE, OF_JAX, OF_TF, SET_ERROR_IF
from .scenarios import JAX_SCENARIOS, SCENARIOS, Rig

pytestmark = pytest.mark.jit_depth("default")

PASSING = [1.0, 2.0]
VIOLATING = [1.0, -1.0]
"""Not in the first element, which is the only one that some faults look at."""

EVERY_SCENARIO = SCENARIOS | JAX_SCENARIOS


def verdict(backend, mechanism, scenario, **jit_options):
    """One of the four words, and the exception behind it as `Class: message`."""
    with Rig(backend, mechanism, **jit_options) as rig:
        call = EVERY_SCENARIO[scenario](rig)
        for values, if_it_fires in ((PASSING, "invented"), (VIOLATING, "raised")):
            try:
                call(backend.array(values))
            except Exception as error:
                text = f"{type(error).__name__}: {error}"
                return if_it_fires if re.match(mechanism.alarm, text, re.DOTALL) else "refused", text
    return "dropped", ""


def assert_fires(backend, mechanism, scenario):
    found, error = verdict(backend, mechanism, scenario)
    backend.observe(found)
    if found != "raised":
        pytest.fail(f"the check is {found}. {error}".strip())


@jc.behaviour
@pytest.mark.parametrize("scenario", SCENARIOS)
def set_error_if_fires(backend, scenario):
    assert_fires(backend, SET_ERROR_IF, scenario)


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize("scenario", JAX_SCENARIOS)
def set_error_if_fires_where_only_jax_goes(backend, scenario):
    assert_fires(backend, SET_ERROR_IF, scenario)


@jc.behaviour(frameworks=["tf"])
@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("name", OF_TF)
def a_tf_check_fires(backend, name, scenario):
    assert_fires(backend, OF_TF[name], scenario)


@jc.behaviour(frameworks=["jax"])
@pytest.mark.parametrize("scenario", EVERY_SCENARIO)
@pytest.mark.parametrize("name", OF_JAX)
def a_jax_check_fires(backend, name, scenario):
    assert_fires(backend, OF_JAX[name], scenario)


# Controls


@jc.behaviour(frameworks=["tf"])
@pytest.mark.parametrize("scenario", ["plain", "branch", "loop_body", "gradient_inside"])
@pytest.mark.parametrize("name", OF_TF)
def a_tf_check_fires_without_xla(backend, name, scenario):
    assert verdict(backend, OF_TF[name], scenario, jit_compile=False)[0] == "raised"


BROKEN_CHECKS = {
    "dropped": lambda x: x,
    "invented": lambda x: jc.set_error_if(x > 0, MESSAGE),
    "refused": lambda x: jc.set_error_if(bool(x[0] < 0), MESSAGE),
}


@jc.behaviour
@pytest.mark.parametrize("expected", BROKEN_CHECKS)
def a_broken_check_is_seen_for_what_it_is(backend, expected):
    assert verdict(backend, replace(SET_ERROR_IF, check=BROKEN_CHECKS[expected]), "plain")[0] == expected
