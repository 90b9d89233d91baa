"""Graphs that are built first and fed later: TensorFlow's placeholders and sessions, and JAX's ahead-of-time stages.

These are `absltest` classes, the form that both frameworks' own tests take.
"""

import numpy as np
import pytest
from absl.testing import absltest, parameterized

import jitconform as jc

from .constructs import Jax, TensorFlow
from .frameworks import jax, tf
from .markers import calls, must_compile, name_of
from .uncompilable import jax_double, tf_double

pytestmark = pytest.mark.jit_depth("default")

DTYPES = (("float32", np.float32), ("int32", np.int32))


def affine(x, offset):
    return 2 * x + offset


def cube(x):
    return x * x * x


@jc.behaviour(frameworks=["tf"])
class Session(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.graph = self.enter_context(tf.Graph().as_default())
        self.session = self.enter_context(tf.compat.v1.Session())

    def marks(self):
        """For each function that the graph calls, whether the call and the function must be compiled."""
        found = calls(self.graph.as_graph_def())
        return {name_of(callee): (must_compile(node), must_compile(callee)) for node, callee in found}

    @parameterized.named_parameters(*DTYPES)
    def test_a_compiled_function_is_fed_later(self, dtype):
        x = tf.compat.v1.placeholder(dtype, [3])
        y = tf.function(affine, jit_compile=True)(x, 1)
        self.assertEqual(self.marks(), {"affine": (True, True)})
        result = self.session.run(y, {x: [1, 2, 3]})
        np.testing.assert_array_equal(result, np.array([3, 5, 7], dtype), strict=True)

    @parameterized.parameters(False, None)
    def test_an_uncompiled_function_is_not_marked(self, jit_compile):
        tf.function(affine, jit_compile=jit_compile)(tf.compat.v1.placeholder(tf.float32, [3]), 1)
        self.assertEqual(self.marks(), {"affine": (False, False)})

    def test_an_unknown_dimension_takes_any_size(self):
        x = tf.compat.v1.placeholder(tf.float32, [None])
        y = tf.function(cube, jit_compile=True)(x)
        self.assertEqual([self.session.run(y, {x: fed}).tolist() for fed in ([2], [1, 3])], [[8], [1, 27]])

    def test_derivatives_are_compiled(self):
        x = tf.compat.v1.placeholder(tf.float32, [])
        (slope,) = tf.gradients(tf.function(cube, jit_compile=True)(x), x)
        self.assertEqual(self.marks(), {"forward_cube": (True, True), "backward_cube": (True, True)})
        self.assertEqual(self.session.run(slope, {x: 2}), 12)

    def test_an_unsupported_op_is_refused_when_the_graph_runs(self):
        x = tf.compat.v1.placeholder(tf.float32, [])
        plain, compiled = tf.function(tf_double)(x), tf.function(tf_double, jit_compile=True)(x)
        self.assertEqual(self.session.run(plain, {x: 3}), 6)
        with self.assertRaisesRegex(tf.errors.InvalidArgumentError, "(?s)Detected unsupported operations.*AsString"):
            self.session.run(compiled, {x: 3})

    def test_assert_conforms_works_while_a_graph_is_being_built(self):
        jc.assert_conforms(tf=TensorFlow.grad(cube), args=(jc.floats(3),), dtypes="float32", checks="values")
        self.assertEmpty(self.graph.get_operations())

    def test_assert_conforms_rejects_an_uncompiled_function(self):
        with self.assertRaisesRegex(AssertionError, "not compiled"):
            jc.assert_conforms(tf=tf.function(cube), args=(jc.floats(3),), dtypes="float32", checks="values")


@jc.behaviour(frameworks=["jax"])
class AheadOfTime(parameterized.TestCase):
    @parameterized.named_parameters(*DTYPES)
    def test_a_compiled_function_is_fed_later(self, dtype):
        executable = jax.jit(affine).trace(jax.ShapeDtypeStruct([3], dtype), 1).lower().compile()
        self.assertStartsWith(executable.as_text(), "HloModule jit_affine")
        result = executable(np.array([1, 2, 3], dtype), 1)
        np.testing.assert_array_equal(np.asarray(result), np.array([3, 5, 7], dtype), strict=True)

    def test_an_executable_takes_only_the_shape_it_was_compiled_for(self):
        executable = jax.jit(cube).lower(jax.ShapeDtypeStruct([3], np.float32)).compile()
        with self.assertRaisesRegex(TypeError, "Argument types differ"):
            executable(np.ones(4, np.float32))

    def test_an_unknown_dimension_takes_any_size(self):
        exported = jax.export.export(jax.jit(cube))(jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32))
        self.assertEqual([exported.call(np.float32(fed)).tolist() for fed in ([2], [1, 3])], [[8], [1, 27]])

    def test_derivatives_are_compiled(self):
        slope = jax.jit(Jax.grad(cube)).lower(jax.ShapeDtypeStruct([], np.float32)).compile()
        self.assertEqual(slope(np.float32(2)), 12)

    def test_an_unsupported_op_is_refused_when_the_graph_is_lowered(self):
        traced = jax.jit(jax_double).trace(jax.ShapeDtypeStruct([], np.float32))
        self.assertEqual(jax_double(np.float32(3)), 6)
        with self.assertRaisesRegex(NotImplementedError, "eager_double"):
            traced.lower()


@jc.behaviour(frameworks=["jax"])
class PlainTestCase(absltest.TestCase):
    def test_assert_conforms_accepts_a_right_function(self):
        jc.assert_conforms(jax=cube, reference=lambda x: x**3, args=(jc.floats(3),), dtypes="float32", checks="values")

    def test_assert_conforms_rejects_a_wrong_one(self):
        with self.assertRaisesRegex(AssertionError, "diverges"):
            jc.assert_conforms(jax=cube, reference=np.square, args=(jc.floats(3),), dtypes="float32", checks="values")
