"""Judging a compiled run in pieces: short parts of the program, each recomputed from the run's own intermediates.

The function is compiled a second time to return those intermediate values, which are called cuts. Rounding errors then
do not compound, so the tolerance is as tight in the last layer or iteration as in the first.

Cuts include the operands of matmuls and convolutions, each loop's carry, conditions, computed indices, and every 16th
op of a chain.

Where the two compiles' bits differ, an array passes if it is within the last piece's budget, or within 8 times the
second compile's own error. In a large function it also passes if its typical error, largest error and number of
outliers are each within 3 times the second compile's. An array that is zero in exact arithmetic counts as judged. The
function is judged as a whole if a piece has only a wrong NaN or infinity, since that value may never be used.
"""
