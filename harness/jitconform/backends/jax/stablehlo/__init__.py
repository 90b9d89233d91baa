"""The StableHLO module of an export, followed as a trace. Each op is written in `jax.lax` and imported as that is."""
