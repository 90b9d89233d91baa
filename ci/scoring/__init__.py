"""Measures the oracle: the planted faults that it catches, and the honest runs that it flags."""
