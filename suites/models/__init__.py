"""Small real models, each written once as a portable function and again as a TensorFlow and JAX port."""
