"""Judging a compiled run piece by piece, each piece from the values that the run itself gave it.

Rounding errors then do not compound, so the verdict is as sharp in the last layer or turn as in the first.
"""
