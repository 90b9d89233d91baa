"""The inputs that `jitconform check` draws from a signature."""

import numpy as np
import pytest

from jitconform.model.errors import InputError
from jitconform.model.run import Phase, Raised, Returned
from jitconform.targets import input_files
from jitconform.targets.inputs import Input, Unsuitable, described, settled
from jitconform.targets.target import InputOverrides

TABLE, INT, FLOAT = np.arange(1000.0), np.dtype(np.int32), np.dtype(np.float32)


def drawn(function, *inputs, **overrides):
    def run(found):
        try:
            return Returned({"result": np.asarray(function(*(each.values for each in found)))})
        except (IndexError, ValueError) as error:
            return Raised.of(error, Phase.RUN)

    found = settled(inputs, InputOverrides(**overrides), run)
    return [each.values for each in found], described(found)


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
    assert images.shape == (8, 32, 3)
    with pytest.raises(Unsuitable, match=r"on x float32\[\?\] it raises ValueError"):
        drawn(lambda x: x.reshape(3), Input("x", (None,), FLOAT))


def test_options_go_by_name_or_in_order():
    overrides = {"shapes": [(None, (2,)), ("b", (None, 2))], "ranges": [("b", (1, 5))], "dtypes": [("b", "int32")]}
    assert drawn(np.add, Input("a"), Input("b"), **overrides)[1] == "a float32[2]; b int32[?, 2] from 1 to 4"


def test_real_inputs_get_the_signatures_dtype(tmp_path):
    np.savez(file := tmp_path / "real.npz", np.ones((2, 3)), labels=np.ones(2))
    (array,), _ = drawn(np.exp, Input("x", (None, 3), FLOAT), file=file)
    assert (array.shape, array.dtype) == ((2, 3), FLOAT)
    with pytest.raises(InputError, match=r"x float32\[2, 3\] does not fit the signature's x float32\[\?, 4\]"):
        drawn(np.exp, Input("x", (None, 4), FLOAT), file=file)


def test_a_name_that_is_no_inputs_is_refused():
    with pytest.raises(InputError, match="there is no input 'imgae'; did you mean 'image'"):
        drawn(np.exp, Input("image"), shapes=[("imgae", (2,))])


def test_drawn_ids_repeat_and_reach_both_ends_of_their_table():
    (ids,), _ = drawn(lambda x: TABLE[x], Input("x", (None,), INT))
    assert (ids.min(), ids.max()) == (0, 999) and len(set(ids)) < len(ids)


def test_a_table_whose_size_an_error_names_takes_few_calls():
    calls = []

    def lookup(x):
        calls.append(x)
        if x.max() >= 30522:
            raise IndexError(f"indices[0] = {x.max()} is not in [0, 30522)")
        return x

    assert drawn(lookup, Input("x", (None,), INT))[1].endswith("from 0 to 30521") and len(calls) < 10


@pytest.mark.parametrize(
    ("args", "named", "has_labels"),
    [
        (["x"], {}, False),
        (["x", "y"], {}, True),
        ([], {"image": "x", "y": "y"}, True),
        ([], {"labels": "y", "anything": "x"}, True),
    ],
)
def test_labels_are_named_or_follow_the_inputs(tmp_path, args, named, has_labels):
    arrays = {"x": np.ones((2, 3)), "y": np.arange(2)}
    np.savez(tmp_path / "f.npz", *map(arrays.get, args), **{key: arrays[name] for key, name in named.items()})
    file = input_files.read(tmp_path / "f.npz")
    assert {name: each.shape for name, each in file.inputs(["image"]).items()} == {"image": (2, 3)}
    assert np.array_equal(file.labels(["image"]), arrays["y"] if has_labels else None)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"ids": np.array([[1], [2, 3]], object)}, "a ragged input is two arrays"),
        ({"ids.values": np.arange(3)}, "has only a part of ids"),
        ({"ids.values": np.arange(3), "ids.row_splits": [0, 2, 1, 3]}, "must be integers that rise"),
        ({"ids.values": np.arange(3), "ids.row_lengths": [1, 1]}, "to the number of values"),
    ],
)
def test_a_ragged_input_that_is_given_wrongly_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "f.npz", **arrays)
    with pytest.raises(InputError, match=message):
        input_files.read(tmp_path / "f.npz")
