"""Keras's layers, losses and optimizers: each backend against the truth, and JAX's against TensorFlow's."""
