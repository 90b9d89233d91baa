"""The TensorFlow backend. Importing any module of this package imports TensorFlow."""
