"""What the right answer is, how near to it is near enough, and what is left open."""
