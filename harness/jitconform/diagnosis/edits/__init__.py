"""Proposals for a smaller or plainer reproducer, the boldest first."""
