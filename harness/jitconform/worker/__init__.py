"""One supervised child for each pytest worker, so that a crash or a hang costs one cell.

The child is a pytest run of its own. It collects the same files and is sent the names of items, never
functions: those do not survive pickling, and would lose their fixtures and rewritten assertions.
"""
