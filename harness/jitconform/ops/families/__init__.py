"""The catalogue's families. Each module lists its ops as `OPS`, and ops that only derivatives use as `CALCULUS`."""
