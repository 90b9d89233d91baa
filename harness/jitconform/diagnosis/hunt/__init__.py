"""Looking for new faults with generated programs."""
