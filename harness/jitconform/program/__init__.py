"""Programs, and the portable functions that they are recorded from."""
