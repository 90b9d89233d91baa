"""Importing a graph as a program. `trace` is the entry point, and other modules map its ops to the catalogue's ops.

Each mapping is a function of `(xp, node, *operands)` that computes what TensorFlow documents for the op. The
interpreter casts its results to the graph's dtypes.
"""
