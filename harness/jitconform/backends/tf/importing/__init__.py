"""A TensorFlow graph as a program: `trace` follows it, and the other modules map its ops to the catalogue's.

Each mapping is `(xp, node, *operands)`, and means what TensorFlow documents. A result is cast to the graph's dtype.
"""
