"""Checking a derivative against finite differences of its own function, both in double precision.

`runs` evaluates the two programs, `differences` compares them along a direction, `search` finds an element at which
they disagree, and `origins` finds the op that causes it. `stops` deals with `stop_gradient`, and `vectors` has the
arithmetic on lists of arrays.
"""
