"""The moves of an exact program. Each op is one whose result on small whole numbers has no rounding."""

from collections.abc import Callable
from string import ascii_lowercase
from typing import Any

import numpy as np

from jitconform.diagnosis.hunt.steered.operands import Operands
from jitconform.model import dtypes
from jitconform.model.errors import CaseError
from jitconform.program.namespace import Value

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_BINARY = ("add", "add", "subtract", "multiply", "multiply", "maximum", "minimum")
_DIVISIONS = ("floor_divide", "remainder", "truncate_divide", "truncate_remainder")


class Moves(Operands):
    def _one_of(self, *ways: Callable[[], Any]) -> Any:
        return self.dice.pick(ways)()

    def _op(self, *names: str) -> Any:
        return getattr(self.xp, self.dice.pick(names))

    def _either_way(self, x: Value, other: Value) -> tuple[Value, Value]:
        return (x, other) if self.dice.chance(0.6) else (other, x)

    def unary(self, x: Value) -> Any:
        low = self.dice.between(0, 3)
        return self._one_of(
            lambda: self._op("negative", "abs", "square", "sign")(x),
            lambda: self.xp.clamp(x, low, low + self.dice.between(0, 5)),
            lambda: x * (0.5 if dtypes.is_float(x.dtype) else 2),
        )

    def binary(self, x: Value) -> Any:
        return self._op(*_BINARY)(*self._either_way(x, self.partner(x)))

    def of_integers(self, x: Value) -> Any:
        n = x if dtypes.kind(x.dtype) == "integer" else x.astype("int32")
        divisors = (1, 2, 3, 4, 6, 8, *(-2, -3, -4) * (n.dtype.kind != "u"))
        return self._one_of(
            lambda: self._op(*_DIVISIONS)(n, self.dice.pick(divisors)),
            lambda: self._op(*_DIVISIONS)(n + self.dice.between(1, 9), self.dice.pick(divisors)),
            lambda: self._op("bitwise_and", "bitwise_or", "bitwise_xor")(n, self.partner(n)),
            lambda: self._op("bitwise_left_shift", "bitwise_right_shift")(n, self.dice.between(0, 7)),
            lambda: self._op("bitwise_invert", "count_leading_zeros")(self.like(n, n.shape)),
        )

    def selected(self, x: Value) -> Any:
        def compared() -> Any:
            return self._op(*COMPARISONS)(*self._either_way(x, other if self.dice.chance(0.5) else self.partner(x)))

        other = self.partner(x)
        mask = self._one_of(compared, compared, lambda: self._op("logical_and", "logical_or")(compared(), ~compared()))
        return mask.astype(x.dtype.name) if self.dice.chance(0.3) else self.xp.where(mask, *self._either_way(x, other))

    def converted(self, x: Value) -> Any:
        there = x.astype(self.dtype().name)
        return there.astype(x.dtype.name) if self.dice.chance(0.4) else there

    def indexed(self, x: Value) -> Any:
        """Take one position of an axis, or add an axis of size 1."""
        if not x.ndim or self.dice.chance(0.5):
            return self.xp.expand_dims(x, self.dice.between(0, x.ndim))
        axis = self.axis(x)
        at = self.dice.between(0, x.shape[axis] - 1)
        return x[(*[slice(None)] * axis, self.dice.pick((at, slice(at, at + 1))))]

    def reshaped(self, x: Value) -> Any:
        """Split an axis, merge two, or spread along a new one."""
        axis, shape = self.axis(x), x.shape
        factor = self.dice.pick([n for n in range(1, 9) if shape[axis] % n == 0])
        spread = (*shape[:axis], self.dice.between(2, 5), *shape[axis:])
        return self._one_of(
            lambda: x.reshape((*shape[:axis], *self.dice.pick([(factor, -1), (-1, factor)]), *shape[axis + 1 :])),
            lambda: x.reshape((*shape[:axis], -1, *shape[axis + 2 :])),
            lambda: self.xp.broadcast_to(self.xp.expand_dims(x, axis), spread),
            lambda: self.xp.permute_dims(x, tuple(self.dice.rng.permutation(x.ndim).tolist())),
        )

    def joined(self, x: Value) -> Any:
        axis = self.axis(x)

        def piece() -> Value:
            return self.like(x, (*x.shape[:axis], self.dice.between(1, x.shape[axis]), *x.shape[axis + 1 :]))

        return self._one_of(
            lambda: self.xp.concat(list(self._either_way(x, piece())), axis),
            lambda: self.xp.concat([piece() for _ in range(self.dice.between(2, 3))], axis),
            lambda: self.xp.roll(x, self.dice.between(-3, 3), axis),
            lambda: self.xp.repeat(x, 2, axis),
            lambda: self.xp.tile(x, tuple(1 + (each == axis) for each in range(x.ndim))),
        )

    def padded(self, x: Value) -> Any:
        def widths(low: int, *most: int) -> Any:
            def along(size: int) -> tuple[int, ...]:
                drawn = tuple(self.dice.between(low * (at < 2), n) for at, n in enumerate(most))
                return drawn if self.dice.chance(0.65 if size > 1 else 0.25) else (0,) * len(most)

            return tuple(map(along, x.shape))

        if not x.ndim:
            raise CaseError("a scalar has no edge")
        fill = self.dice.pick((0, 0, 0, 1, 7))
        mirrored = tuple((self.dice.between(0, min(size - 1, 2)),) * 2 for size in x.shape)
        return self._one_of(
            lambda: self.xp.pad(x, widths(0, 3, 3), fill),
            lambda: self.xp.pad(x, widths(0, 3, 3), fill),
            lambda: self.xp.interior_pad(x, widths(-1, 2, 2, self.dice.between(0, 2)), fill),
            lambda: self.xp.interior_pad(x, widths(-2, 2, 2, self.dice.between(0, 2)), fill),
            lambda: self.xp.mirror_pad(x, mirrored, self.dice.pick(("reflect", "symmetric"))),
        )

    def _window_size(self, x: Value) -> int:
        return self.dice.between(1, min(len(x), self.dice.pick((12, len(x)))))

    def window(self, x: Value) -> Any:
        size = self._window_size(x)
        return self.xp.dynamic_slice(x, self.start(len(x) - size), size)

    def updated(self, x: Value) -> Any:
        if self.dice.chance(0.3):
            x, update = self.like(x, (len(x) + self.dice.between(0, 4), *x.shape[1:])), x
        else:
            update = self.like(x, (self._window_size(x), *x.shape[1:]))
        return self.xp.dynamic_update_slice(x, self.start(len(x) - len(update)), update)

    def gathered(self, x: Value) -> Any:
        axis, count = self.axis(x), self.dice.between(1, 6)
        rows = (*x.shape[:-1], count)
        return self._one_of(
            lambda: self.xp.take(x, self.indices(count, x.shape[axis]), axis),
            lambda: self.xp.take(x, self.indices(2 * count, x.shape[axis]).reshape((2, count)), axis),
            lambda: self.xp.take_along_axis(x, self.indices(int(np.prod(rows)), x.shape[-1]).reshape(rows)),
            lambda: self.xp.gather_nd(x, self.xp.stack([self.indices(count, size) for size in x.shape[:2]], -1)),
        )

    def scattered(self, x: Value) -> Any:
        name = self.dice.pick(("index_update", "index_update", "index_add", "index_max", "index_min", "segment_sum"))
        if self.variant.is_differentiated and len(x) > 500 and name in ("index_max", "index_min"):
            raise CaseError("the oracle's gradient takes memory for each pair of rows")
        count = self.dice.between(1, min(len(x), self.dice.pick((1, 12, 12))))
        if name == "segment_sum":
            return self.xp.segment_sum(x, self.indices(len(x), count), count)
        indices = self.indices(count, len(x), are_distinct=name == "index_update")
        return getattr(self.xp, name)(x, indices, self.like(x, (count, *x.shape[1:])))

    def reduced(self, x: Value) -> Any:
        axes = tuple(sorted({self.axis(x) for _ in range(self.dice.between(1, 2))}))
        if self.dice.chance(0.15):
            return self._op("argmax", "argmin")(x, axes[0])
        if self.dice.chance(0.1):
            return self._op("any", "all")(x > self.dice.between(-8, 8), axes).astype(x.dtype.name)
        return self._op("sum", "sum", "max", "min")(x, axes, keepdims=self.dice.chance(0.4))

    def accumulated(self, x: Value) -> Any:
        axis, reverse = self.axis(x), self.dice.chance(0.3)
        if self.dice.chance(0.3):
            return self._op("cumulative_max", "cumulative_min")(x, axis, reverse)
        return self.xp.cumulative_sum(x, axis, reverse=reverse)

    def ordered(self, x: Value) -> Any:
        return self._one_of(
            lambda: self._op("sort", "argsort")(x, self.axis(x), self.dice.chance(0.4)),
            lambda: self.xp.top_k(x, self.dice.between(1, min(x.shape[-1], 8)))[self.dice.between(0, 1)],
        )

    def by_position(self, x: Value) -> Any:
        """These ops compare an iota with something."""
        offset, classes = self.dice.between(-2, 2), self.dice.between(1, 5)
        if x.ndim > 1 and self.dice.chance(0.5):
            return self._op("tril", "triu", "diagonal")(x, offset)
        return self.xp.one_hot(x.astype("int32"), classes, self.dice.between(0, x.ndim), x.dtype.name)

    def multiplied(self, x: Value) -> Any:
        """Make a product in which each axis of `x` is a batch axis, is contracted, or is its own."""
        dice, own = self.dice, ascii_lowercase[: x.ndim]
        roles = {letter: dice.weighted({"batch": 1, "contracted": 2, "own": 2}) for letter in own}
        sizes = dict(zip(own, x.shape, strict=True)) | {"z": dice.pick((1, 2, 3, 5, 8, 17, 64))}
        others = [letter for letter in own if roles[letter] != "own"] + ["z"] * dice.chance(0.7)
        kept = [letter for letter in own if roles[letter] != "contracted"] + ["z"] * ("z" in others)
        for letters in (others, kept):
            if dice.chance(0.4):
                dice.rng.shuffle(letters)
        pair = [(own, x), ("".join(others), self.like(x, tuple(sizes[letter] for letter in others)))]
        (left, a), (right, b) = pair if dice.chance(0.6) else pair[::-1]
        return self.xp.einsum([a, b], f"{left},{right}->{''.join(kept)}")

    def imaged(self, x: Value) -> Any:
        if not 1 <= x.ndim <= 4:
            raise CaseError("it makes no image")
        return x if x.ndim == 4 else x.reshape((1, *x.shape, 1, 1)[:4])

    def pooled(self, x: Value) -> Any:
        image, dice = self.imaged(x), self.dice
        size = tuple(dice.pick((dice.between(1, min(n, 3)), dice.between(1, min(n, 20)))) for n in image.shape[1:3])
        strides = (dice.between(1, 3), dice.between(1, 3))
        pool = self._op("max_pool", "max_pool", "min_pool", "sum_pool")
        return pool(image, size, strides, dice.pick(("SAME", "VALID")))

    def convolved(self, x: Value) -> Any:
        image, dice = self.imaged(x if dtypes.is_float(x.dtype) else x.astype("float32")), self.dice
        channels, window = image.shape[-1], tuple(dice.between(1, min(size, 4)) for size in image.shape[1:3])
        groups = dice.pick([n for n in (1, 1, 1, 2, 3, channels) if channels % n == 0])
        padding, features = dice.pick(("SAME", "VALID")), dice.between(1, 4)
        if dice.chance(0.2):
            kernel = self.like(image, (*window, features, channels))
            return self.xp.conv2d_transpose(image, kernel, padding, dice.between(1, 3))
        kernel = self.like(image, (*window, channels // groups, groups * features))
        pairs = tuple((dice.between(0, 3), dice.between(0, 3)) for _ in window)
        spacing = {dice.pick(("strides", "dilation")): (dice.between(1, 3), dice.between(1, 3))}
        return self.xp.conv2d(image, kernel, pairs if dice.chance(0.4) else padding, **spacing)
