"""The files under docs/ that are generated."""
