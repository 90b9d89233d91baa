"""The oracle: the right value of each result, its tolerance, and the rules for results that are unspecified."""
