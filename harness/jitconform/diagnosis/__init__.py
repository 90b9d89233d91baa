"""Diagnosis: locating a failure, shrinking it, finding its cause and reporting it, and searching for new faults."""
