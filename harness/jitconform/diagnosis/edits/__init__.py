"""Proposals for a smaller or simpler reproducer. Each generator yields its largest reductions first."""
