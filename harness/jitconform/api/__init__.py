"""The functions that users call. `jitconform/__init__.py` says which of them are public."""
