"""One module for each family. It lists its ops as `OPS`, and as `CALCULUS` any that only their derivatives use."""
