"""Explaining the failure of a model, which may be too large to shrink, and has layers that no program shows."""
