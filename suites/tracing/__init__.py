"""What Python sees while a function is traced, and when it is traced again."""
