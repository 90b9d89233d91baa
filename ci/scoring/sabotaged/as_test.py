from programs import FRAMEWORK, X, function


def test_the_shape():
    if FRAMEWORK == "tf":
        import tensorflow as tf

        assert tf.function(function, jit_compile=True)(tf.constant(X)).shape == X.shape
    else:
        import jax

        assert jax.jit(function)(X).shape == X.shape
