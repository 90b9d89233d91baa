"""The contract of `set_error_if` and `raise_if_error`: jitconform's in both frameworks, and JAX's own."""

import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import jitconform as jc

from .. import private
from ..frameworks import jax, tf
from .mechanisms import ERROR_CHECK, SET_ERROR_IF

pytestmark = pytest.mark.jit_depth("default")


class Contract:
    """A subclass supplies the fixture `errors`, a module with the two functions."""

    def test_nothing_is_raised_when_no_element_is_true(self, backend, errors):
        two_checks(backend, errors)(backend.array([1, 2]))
        assert pending(errors) is None

    def test_the_first_error_of_a_call_wins(self, backend, errors):
        two_checks(backend, errors)(backend.array([99, -1]))
        assert pending(errors) == "too small"

    def test_the_first_call_with_an_error_wins(self, backend, errors):
        compiled = two_checks(backend, errors)
        compiled(backend.array([1, 99]))
        compiled(backend.array([1, -1]))
        assert pending(errors) == "too large"

    def test_raising_resets(self, backend, errors):
        two_checks(backend, errors)(backend.array([1, -1]))
        assert [pending(errors), pending(errors)] == ["too small", None]

    def test_the_traceback_ends_at_the_check(self, backend, errors):
        two_checks(backend, errors)(backend.array([1, 99]))
        with pytest.raises(ValueError) as raised:
            errors.raise_if_error()
        assert traceback.extract_tb(raised.tb)[-1].line == 'errors.set_error_if(x > 9, "too large")'

    def test_raising_while_tracing_is_refused(self, backend, errors):
        def function(x):
            errors.set_error_if(x < 0, "too small")
            errors.raise_if_error()

        with pytest.raises(ValueError, match=r"trac(ed|ing)"):
            backend.jit(function)(backend.array(1))

    def test_an_error_belongs_to_the_thread_that_called(self, backend, errors):
        compiled = two_checks(backend, errors)
        # Neither is this thread, whose default device would give it a trace of its own.
        with ThreadPoolExecutor(1) as tracer, ThreadPoolExecutor(1) as caller:
            tracer.submit(compiled, backend.array([1, 2])).result()
            caller.submit(compiled, backend.array([1, -1])).result()
            of_tracer, of_caller = (thread.submit(pending, errors).result() for thread in (tracer, caller))
        assert of_caller == "too small", f"the check is dropped, and the thread that traced has {of_tracer!r}"
        assert of_tracer is None


def two_checks(backend, errors):
    def function(x):
        errors.set_error_if(x < 0, "too small")
        errors.set_error_if(x > 9, "too large")

    return backend.jit(function)


def pending(errors):
    """Raise, and return the message."""
    try:
        errors.raise_if_error()
    except ValueError as error:
        return str(error)
    return None


@jc.behaviour
class Jitconform(Contract):
    @pytest.fixture
    def errors(self):
        with SET_ERROR_IF.fresh_state():
            yield jc

    def test_a_python_bool_is_a_predicate(self, backend, errors):
        backend.jit(lambda x: errors.set_error_if(x.shape[0] > 1, "too long"))(backend.array([1, 2]))
        assert pending(errors) == "too long"

    def test_a_trace_serves_a_later_scope(self, backend, errors):
        compiled = two_checks(backend, errors)
        compiled(backend.array([1, 2]))
        with SET_ERROR_IF.fresh_state():
            compiled(backend.array([1, -1]))
            assert pending(errors) == "too small"

    def test_saving_is_refused(self, backend, errors, tmp_path):
        compiled, x = two_checks(backend, errors), backend.array([1, 2])
        with pytest.raises((NotImplementedError, ValueError), match="set_error_if"):
            if backend.name == "tf":
                module = tf.Module()
                module.function = compiled.get_concrete_function(x)
                tf.saved_model.save(module, str(tmp_path))
            else:
                jax.export.export(compiled)(x)


@jc.behaviour(frameworks=["jax"])
class ErrorCheck(Contract):
    @pytest.fixture
    def errors(self):
        with ERROR_CHECK.fresh_state():
            yield private.error_check()

    def test_the_predicate_must_be_an_array(self, backend, errors):
        with pytest.raises(AttributeError, match="'bool' object"):
            errors.set_error_if(True, "always")

    def test_a_trace_serves_a_later_scope(self, backend, errors):
        compiled = two_checks(backend, errors)
        compiled(backend.array([1, 2]))
        with ERROR_CHECK.fresh_state():
            compiled(backend.array([1, -1]))
            assert pending(errors) == "too small", "the error went to the earlier scope"

    def test_eager_checks_keep_nothing_once_they_are_raised(self, backend, errors):
        before = private.messages_kept_by_error_check()
        for _ in range(3):
            errors.set_error_if(backend.array(True), "always")
            assert pending(errors) == "always"
        assert private.messages_kept_by_error_check() <= before + 1, "every call keeps a message and a traceback"

    def test_saving_needs_a_wrapper(self, backend, errors):
        x = backend.array([1, -1])
        with pytest.raises(ValueError):
            jax.export.export(two_checks(backend, errors))(x)
        exported = jax.export.export(jax.jit(errors.wrap_for_export(two_checks(backend, errors))))(x)
        errors.unwrap_from_import(exported.call)(x)
        assert pending(errors).startswith("too small")
