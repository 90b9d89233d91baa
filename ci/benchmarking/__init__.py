"""The benchmark and the soak test. docs/speed.md has their methods and figures."""
