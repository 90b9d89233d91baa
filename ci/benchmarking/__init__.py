"""The benchmark and the soak test. docs/figures.md has their methods and figures."""
