"""The inputs that `jitconform check` draws from a signature."""

import numpy as np
import pytest

from jitconform.model.errors import InputError
from jitconform.model.run import Phase, Raised, Returned
from jitconform.targets.inputs import Input, Unsuitable, settled
from jitconform.targets.target import Wishes

TABLE, INT, FLOAT = np.arange(1000.0), np.dtype(np.int32), np.dtype(np.float32)


def drawn(function, *inputs, **wishes):
    def run(arrays):
        try:
            return Returned({"result": np.asarray(function(*arrays))})
        except (IndexError, ValueError) as error:
            return Raised.of(error, Phase.RUN)

    return settled(inputs, Wishes(**wishes), run)


@pytest.mark.parametrize(
    ("function", "dtype", "words"),
    [
        (lambda x: TABLE[x], INT, "x int32[?] from 0 to 999"),
        (lambda x: TABLE.take(x, mode="clip"), INT, "x int32[?] from 0 to 999"),
        (lambda x: np.where(x < 7, x, np.nan), INT, "x int32[?] from 0 to 6"),
        (lambda x: x > 0, INT, "x int32[?] from 0 to 1"),
        (lambda x: x * 2, INT, "x int32[?] from 0 to 99"),
        (lambda x: x * 2, np.dtype(np.uint8), "x uint8[?] from 0 to 255"),
        (lambda x: TABLE[x.astype(int)], FLOAT, "x float32[?] from 0 to 999"),
        (lambda x: np.clip(x, -1, 1), FLOAT, "x float32[?]"),
        (np.tanh, FLOAT, "x float32[?]"),
    ],
)
def test_ids_stay_inside_their_table_and_other_inputs_are_not_taken_for_ids(function, dtype, words):
    assert drawn(function, Input("x", (None,), dtype))[1] == words


def test_open_sizes_grow_until_the_function_takes_them():
    (images,), _ = drawn(lambda x: x[:, 20:].max(1), Input("x", (None, None, 3), FLOAT))
    assert (images.shape, images.open_axes) == ((8, 32, 3), (0, 1))
    with pytest.raises(Unsuitable, match=r"on x float32\[\?\] it raises ValueError"):
        drawn(lambda x: x.reshape(3), Input("x", (None,), FLOAT))


def test_options_go_by_name_or_in_order():
    wishes = {"shapes": [(None, (2,)), ("b", (None, 2))], "ranges": [("b", (1, 5))], "dtypes": [("b", "int32")]}
    assert drawn(np.add, Input("a"), Input("b"), **wishes)[1] == "a float32[2]; b int32[?, 2] from 1 to 4"


def test_real_inputs_get_the_signatures_dtype(tmp_path):
    np.savez(file := tmp_path / "real.npz", np.ones((2, 3)), labels=np.ones(2))
    (array,), _ = drawn(np.exp, Input("x", (None, 3), FLOAT), file=file)
    assert (array.shape, array.dtype) == ((2, 3), FLOAT)
    with pytest.raises(InputError, match=r"x float32\[2, 3\] does not fit the signature's x float32\[\?, 4\]"):
        drawn(np.exp, Input("x", (None, 4), FLOAT), file=file)


def test_a_name_that_is_no_inputs_is_refused():
    with pytest.raises(InputError, match="there is no input 'imgae'; did you mean 'image'"):
        drawn(np.exp, Input("image"), shapes=[("imgae", (2,))])
