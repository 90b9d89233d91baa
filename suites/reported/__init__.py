"""Faults that were reported upstream, each with inputs of our own. One that is fixed stays as a regression case."""
