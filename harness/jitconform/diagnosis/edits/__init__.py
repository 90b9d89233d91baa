"""Proposals for a smaller or plainer specimen, the boldest first."""
