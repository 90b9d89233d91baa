"""Ops on an array whose length depends on the data, which only TensorFlow compiles.

XLA holds such an array in a buffer of the largest possible length. An op must see the elements and not the padding.
"""

from functools import partial

import numpy as np
import pytest

import jitconform as jc

from . import selections
from .frameworks import tf

pytestmark = pytest.mark.jit_depth("default")

MASK = np.array([0, 1, 1, 0, 0, 1, 0, 1, 1, 0, 0, 0], bool)


on_selected = partial(selections.on_selected, mask=MASK)


# Reductions.
total = on_selected(lambda xp, x: xp.sum(x, 0), 3)
mean = on_selected(lambda xp, x: xp.mean(x, 0), 3)
product = on_selected(lambda xp, x: xp.prod(x, 0), 3)
variance = on_selected(lambda xp, x: xp.variance(x, 0), 3)
largest_of_negatives = on_selected(lambda xp, x: xp.max(-abs(x), 0), 3)
place_of_the_least = on_selected(lambda xp, x: xp.argmin(abs(x), 0), 3)
log_sum_exp = on_selected(lambda xp, x: xp.logsumexp(x, 0), 3)
inner_products = on_selected(lambda xp, x: x.T @ x, 3)
total_of_nothing = on_selected(lambda xp, x: xp.sum(x + 1), mask=np.zeros(4, bool), allow="ignores-input")

# Products with an operand whose size is fixed, and equal to the number of selected rows.
WEIGHTS = np.float32([[1, 2, 3], [4, 5, 6], [7, 8, 9], [1, 3, 5], [2, 4, 6]])
weighted = on_selected(lambda xp, x: x * xp.asarray(WEIGHTS), 3)
contracted_with_fixed_rows = on_selected(lambda xp, x: xp.einsum([xp.asarray(WEIGHTS), x], "ab,ac->bc"), 3)
batched_with_fixed_rows = on_selected(lambda xp, x: xp.asarray(WEIGHTS[:, None]) @ x.reshape((-1, 3, 1)), 3)

# Scans and orders.
running_sum = on_selected(lambda xp, x: xp.cumulative_sum(x))
running_sum_from_the_end = on_selected(lambda xp, x: xp.cumulative_sum(x + 1, reverse=True))
sorted_values = on_selected(lambda xp, x: xp.sort(x))
sorting_order = on_selected(lambda xp, x: xp.argsort(x))
top_two_of_negatives = on_selected(lambda xp, x: xp.top_k(-abs(x), 2))
place_in_sorted_values = on_selected(lambda xp, x: xp.searchsorted(xp.sort(x), xp.asarray([-99.0, 0.0, 99.0])))

# Rearranging.
flattened = on_selected(lambda xp, x: xp.reshape(x, (-1,)), 3)
transposed_and_flattened = on_selected(lambda xp, x: xp.reshape(x.T, (-1,)), 3)
flipped = on_selected(lambda xp, x: xp.flip(x, 0))
rolled = on_selected(lambda xp, x: xp.roll(x, 2, 0))
concatenated = on_selected(lambda xp, x: xp.concat([x, -x]))
stacked = on_selected(lambda xp, x: xp.stack([x, -x]))
tiled = on_selected(lambda xp, x: xp.tile(x, (2,)))
repeated = on_selected(lambda xp, x: xp.repeat(x, 2, 0))
padded = on_selected(lambda xp, x: xp.pad(x, ((1, 2),), constant_values=7))
mirrored = on_selected(lambda xp, x: xp.mirror_pad(x, ((1, 2),)))
lower_triangle = on_selected(lambda xp, x: xp.tril(x), 3)
diagonal = on_selected(lambda xp, x: xp.diagonal(x), 8)
diagonal_matrix = on_selected(lambda xp, x: xp.diagonal_matrix(x))

with_an_axis_added = on_selected(lambda xp, x: xp.expand_dims(x, 1))

# The slice has at most one element, and here has none. Only its shape is returned, since the array itself would be
# read with sizes that nothing has written.
shape_with_an_axis_added_to_one_row = jc.case(
    tf=lambda x: tf.shape(tf.expand_dims(tf.boolean_mask(x, x > 0)[1:2], 1)),
    reference=lambda x: np.int32(x[x > 0][1:2, None].shape),
    args=(np.float32([-1, 4, -2]),),
    checks="values",
)

# Indexing.
last_element = on_selected(lambda xp, x: x[-1])
all_but_the_ends = on_selected(lambda xp, x: x[1:-1])
every_other_element = on_selected(lambda xp, x: x[::2])
backwards = on_selected(lambda xp, x: x[::-1])
gathered = on_selected(lambda xp, x: xp.take(x, xp.asarray([4, 0, 4])))
scattered_into = on_selected(lambda xp, x: xp.index_add(x, xp.asarray([4, 0]), xp.ones(2)))
selected_again = on_selected(lambda xp, x: xp.argwhere(x == xp.max(x), size=1))

# Here even the rank depends on the data, which a portable function cannot express.
squeezed = jc.case(
    tf=lambda x: tf.squeeze(tf.where(x > 0)),
    reference=lambda x: np.squeeze(np.argwhere(x > 0)),
    args=(np.float32([-1, 4, -2]),),
    checks="values",
)
