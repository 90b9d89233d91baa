import builtins
import pickle
import threading

import pytest

import jitconform as jc


class NeedsTwoArguments(Exception):
    def __init__(self, what, where):
        super().__init__(f"{what} at {where}")


class RewritesItsMessage(Exception):
    def __init__(self, what):
        super().__init__(f"bad {what}")


class HoldsALock(Exception):
    def __init__(self, message):
        super().__init__(message)
        self.lock = threading.Lock()


def caught(function, *args):
    try:
        function(*args)
    except Exception as error:
        return error
    raise AssertionError("it returned")


def divide():
    return 1 / 0


def throw(error):
    raise error from KeyError("the cause")


def round_trip(error):
    return pickle.loads(pickle.dumps(error))


def test_each_error_is_printed_under_its_rank_with_its_own_traceback():
    errors = {3: caught(throw, ValueError("late")), 1: caught(divide)}
    error = jc.ReplicaError(errors)
    assert error.errors == errors
    assert list(error.errors) == [1, 3]

    headline, rest = str(error).split("\nreplica 1:\n")
    first, second = rest.split("\nreplica 3:\n")
    assert headline == "replicas 1, 3 failed"
    assert "in divide" in first and "ZeroDivisionError" in first and "in throw" not in first
    assert "in throw" in second and "the cause" in second and "in divide" not in second


def test_pickling_keeps_errors_tracebacks_and_notes():
    error = jc.ReplicaError({0: caught(divide)})
    error.add_note("step 7")
    received = round_trip(round_trip(error))
    assert type(received) is jc.ReplicaError
    assert type(received.errors[0]) is ZeroDivisionError
    assert (str(received), received.__notes__) == (str(error), ["step 7"])


@pytest.mark.parametrize("awkward", [NeedsTwoArguments("NaN", 3), RewritesItsMessage("shape"), HoldsALock("held")])
def test_an_error_that_does_not_pickle_gets_a_stand_in(awkward):
    error = jc.ReplicaError({0: caught(throw, awkward), 1: caught(divide)})
    received = round_trip(round_trip(error))
    assert str(received) == str(error)
    assert str(received.errors[0]).endswith(f"{type(awkward).__name__}: {awkward}")
    assert type(received.errors[1]) is ZeroDivisionError


def test_the_receiver_need_not_have_the_class(monkeypatch):
    monkeypatch.setattr(builtins, "OnlyHere", type("OnlyHere", (Exception,), {}), raising=False)
    only_here = builtins.OnlyHere
    only_here.__module__ = "builtins"
    assert type(round_trip(jc.ReplicaError({0: only_here("lost")})).errors[0]) is only_here

    sent = pickle.dumps(jc.ReplicaError({0: only_here("lost")}))
    monkeypatch.undo()
    assert str(pickle.loads(sent).errors[0]) == "OnlyHere: lost"


def test_it_needs_exceptions():
    with pytest.raises(ValueError, match="at least one"):
        jc.ReplicaError({})
    with pytest.raises(TypeError, match="replica 2"):
        jc.ReplicaError({2: "failed"})
