"""The frameworks, behind one protocol."""
