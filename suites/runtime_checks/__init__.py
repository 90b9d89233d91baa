"""A check on values that are known only at run time still fires once it is compiled."""
