"""Portable functions: the `xp` that they receive, and the program that it records."""
