"""Importing a jaxpr as a program.

`trace` is the entry point, and other modules map primitives to the catalogue's ops.
"""
