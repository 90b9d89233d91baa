"""The part of a hunt that is steered by what XLA's passes do. Its programs are exact, so they need no oracle."""
