"""What cannot compile is refused in a known phase, with a known class, and by name."""
