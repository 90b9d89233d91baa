"""Python text that reproduces a failure without the harness."""
