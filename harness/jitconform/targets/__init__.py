"""Checking a model that nobody has written a case for: loading it, drawing its inputs, and both Keras backends."""
