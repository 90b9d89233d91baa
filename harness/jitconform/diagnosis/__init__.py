"""From a failing cell to its cause and a bug report, and on to faults that no cell has."""
