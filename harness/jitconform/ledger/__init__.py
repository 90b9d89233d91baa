"""The upstream faults that are already known, each pinned to how it fails."""
