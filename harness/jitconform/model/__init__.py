"""Plain data: cases, cells, inputs, runs and results."""
