"""What users call. `jitconform/__init__.py` says which of it is public."""
