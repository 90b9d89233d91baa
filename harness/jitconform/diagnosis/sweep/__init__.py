"""Judging a unary op on every value of a dtype."""
