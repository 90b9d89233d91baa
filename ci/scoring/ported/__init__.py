"""Keras models with their Flax ports. `scoring.lines` plants bugs in copies of these files."""
