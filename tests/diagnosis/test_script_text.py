"""Arrays, functions and programs as text, checked by running the text."""

import ast
import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitconform.api.catalogued import cases
from jitconform.backends import dialect
from jitconform.diagnosis import issue
from jitconform.diagnosis.cause import Cause
from jitconform.diagnosis.confirmation import ScriptRun
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.diagnosis.scripts.printing import Printer
from jitconform.diagnosis.scripts.script import Script
from jitconform.diagnosis.scripts.writer import Unwritable, Writer
from jitconform.model import dtypes
from jitconform.model.arguments import Arguments
from jitconform.model.depth import Depth
from jitconform.model.faults import Element, Fault, Kind
from jitconform.model.result import Outcome, Result
from jitconform.ops import CATALOGUE
from jitconform.program.recorder import record

PLAIN = dataclasses.replace(dialect("jax"), extended_dtype="np.dtype({!r})".format)


def remade(value):
    writer = Writer(PLAIN)
    text = (
        writer.literals.assignment("value", value)
        if isinstance(value, np.ndarray)
        else f"value = {writer.write(value)}"
    )
    exec(f"{writer.heading('', text)}\n{text}", scope := {})
    return scope["value"]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.sampled_from(dtypes.NAMES[:-1]), st.sampled_from([(), (0, 2), (1,), (2, 3), (70,)]), st.data())
def test_an_array_comes_back_with_every_bit(name, shape, data):
    dtype = dtypes.resolve(name)
    bits = st.one_of(
        st.sampled_from([b"\x00", b"\x80", b"\xff"]).map(lambda b: b * dtype.itemsize),
        st.binary(min_size=dtype.itemsize, max_size=dtype.itemsize),
    )
    some = data.draw(st.lists(bits, min_size=1, max_size=6))
    elements = (
        (some + some[-1:] * 70)[: math.prod(shape)] if data.draw(st.booleans()) else (some * 70)[: math.prod(shape)]
    )
    array = np.frombuffer(b"".join(elements), dtype).reshape(shape)
    again = remade(array)
    assert (again.dtype, again.shape, again.tobytes()) == (dtype, shape, array.tobytes())


def test_ordinary_numbers_are_written_as_people_would():
    text = Writer(PLAIN).write(np.float32([0.1, -0.0, np.nan, -np.inf, 2e-38]))
    assert text == "np.array([0.1, -0.0, np.nan, -np.inf, 2e-38], np.float32)"


OFFSET = np.float32([1, 2])


def test_strings_stay_strings():
    text = "'''\"\"\"\n{x}\\"
    assert remade({text: (text, slice(1, None))}) == {text: (text, slice(1, None))}


def test_what_is_not_data_is_refused():
    with pytest.raises(Unwritable, match="a function cannot be written"):
        remade(remade)


@np.errstate(all="ignore")
def test_every_op_is_written_in_its_frameworks_own_calls():
    """An op whose call cannot be written without the harness would make a script that does not stand alone."""
    needing = set()
    for op in CATALOGUE.values():
        case = next(case for case in cases(op, Depth.SMOKE) if case.frameworks and getattr(op, case.frameworks[0]))
        program = record(case.function, case.arguments.draw(case.dtypes[0], 0))
        for framework in case.frameworks:
            writer = Writer(dialect(framework))
            text = Printer(writer, framework).function(program, "f", [f"x{n}" for n in range(len(program.inputs))])
            ast.parse(text)
            assert bool(writer.imports) == ("op_named" in text) and "StandIn" not in text, op.name
            needing |= {op.name} if writer.imports else set()
    assert needing == set()


LOST = Result(
    Outcome.DIVERGES, "lost", faults=(Fault(Kind.NAN_DROPPED),), worst=Element("result", (), (), "2.0", "nan", "nan")
)
RAISES = "Traceback (most recent call last):\n  File 'x', line 1\n    {}\n{}: why"


@pytest.mark.parametrize(
    ("trace", "result", "shown"),
    [
        (ScriptRun(1, "compiled: 2.0\n", RAISES.format("", "AssertionError")), LOST, True),
        (ScriptRun(1, "compiled: 3.0\n", RAISES.format("", "AssertionError")), LOST, False),
        (ScriptRun(1, "compiled: 2.0\n", RAISES.format("", "NameError")), LOST, False),
        (ScriptRun(0, "compiled: 2.0\n"), LOST, False),
        (ScriptRun(-11), Result(Outcome.CRASHED, error="SIGSEGV"), True),
        (ScriptRun(-6), Result(Outcome.CRASHED, error="SIGSEGV"), False),
        (ScriptRun(None), Result(Outcome.TIMED_OUT), True),
        (ScriptRun(None), LOST, False),
        (
            ScriptRun(1, "", RAISES.format("compiled()", "a.b.OpError")),
            Result(Outcome.UNSUPPORTED, error="OpError"),
            True,
        ),
        (
            ScriptRun(1, "", RAISES.format("eager = f()", "OpError")),
            Result(Outcome.UNSUPPORTED, error="OpError"),
            False,
        ),
    ],
)
def test_a_script_counts_only_if_it_fails_in_the_same_way(trace, result, shown):
    assert trace.shows(result) is shown


def test_backticks_in_a_message_do_not_end_its_fence():
    program = record(lambda xp, x: -x, Arguments.of([OFFSET], {}))
    result = Result(Outcome.UNSUPPORTED, "```\n<script>{version}", error="E")
    text = issue.markdown(
        Reproducer.portable(program, {"x": OFFSET}, "jax"), result, Cause(), Script("pass", ()), "log"
    )
    assert "````\n```\n<script>{version}\n````" in text
