"""Judging a compiled run in pieces: short parts of the program, each recomputed from the run's own intermediates.

The function is compiled a second time to return those intermediate values, which are called cuts. Rounding errors then
do not compound, so the tolerance is as tight in the last layer or iteration as in the first.
"""
