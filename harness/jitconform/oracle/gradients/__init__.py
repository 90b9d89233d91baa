"""Checking a derivative against finite differences of its own function, both in double precision.

`runs` evaluates the two programs, `differences` compares them along a direction, `search` finds an element at which
they disagree, and `origins` finds the op that causes it. `stops` deals with `stop_gradient`, and `vectors` has the
arithmetic on lists of arrays.

A small function gets up to eight directions. In a larger one, the direction is weighted so that a small array counts
about as much as a large one. An element has a derivative if both sides and two step sizes agree, and after a kink the
test is repeated at a nearby point. In a large function with 16-bit constants every custom rule is also tested alone,
because the tolerance of the whole could hide a layer.
"""
