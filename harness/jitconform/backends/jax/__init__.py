"""The JAX backend. Importing any module of this package imports JAX."""
