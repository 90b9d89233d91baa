"""Cases on the rows that a mask selects, whose number TensorFlow knows only at run time."""

import jitconform as jc


def on_selected(function, *row, mask, checks="values", **options):
    """A case for `function` of the rows that `mask` selects."""
    return jc.case(
        lambda xp, x, keep: function(xp, xp.compress(x, keep, size=int(mask.sum()))),
        args=(jc.floats(len(mask), *row), mask),
        frameworks="tf",
        dtypes="float32",
        checks=checks,
        **options,
    )
