"""The ops and primitives that no call of the catalogue reaches, each called directly."""
