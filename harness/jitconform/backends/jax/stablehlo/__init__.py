"""Importing the StableHLO module of an export. Each op is translated to `jax.lax`, and that jaxpr is imported."""
