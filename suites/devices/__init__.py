"""Several devices: assigning them, placing arrays on them, and running replicas."""
