"""A function that asks for the compiler gets it, and there is a way to tell."""
