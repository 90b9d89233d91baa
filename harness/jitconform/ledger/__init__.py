"""The ledger: TOML files that list the frameworks' known faults, each with exactly how its cells fail."""
