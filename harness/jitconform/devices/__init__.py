"""Running one case on several devices: where, with which share of the arguments, and how each replica fared."""
