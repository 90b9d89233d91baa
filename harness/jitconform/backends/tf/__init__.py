"""TensorFlow. Importing any module of this package imports it."""
