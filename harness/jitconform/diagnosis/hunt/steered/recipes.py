"""An exact program as a few numbers, which can be mutated without regard to shapes and dtypes.

The last digit of the first number is the variant, and the rest of it draws the input. Each later number is a move: its
last two digits say which, and the rest seed its choices. A move that does not fit the value before it is left out.
"""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from jitconform.diagnosis.hunt.builder import Generated
from jitconform.diagnosis.hunt.steered.chains import Chain
from jitconform.diagnosis.hunt.steered.control_flow import ControlFlow
from jitconform.diagnosis.hunt.steered.variants import VARIANTS, Variant
from jitconform.diagnosis.hunt.values import Dice
from jitconform.program.program import Program

Recipe: TypeAlias = tuple[int, ...]

_SHARES = {
    "unary": 4,
    "binary": 9,
    "of_integers": 3,
    "selected": 4,
    "converted": 3,
    "sliced": 6,
    "indexed": 5,
    "rearranged": 5,
    "reshaped": 6,
    "joined": 5,
    "padded": 6,
    "window": 3,
    "updated": 5,
    "edited": 3,
    "gathered": 4,
    "scattered": 3,
    "reduced": 5,
    "accumulated": 1,
    "ordered": 1,
    "by_position": 1,
    "multiplied": 4,
    "imaged": 1,
    "pooled": 2,
    "convolved": 2,
    "branched": 1,
    "scanned": 1,
    "looped": 3,
    "looped_in_pairs": 2,
    "returned_too": 2,
}
"""How often each move is drawn, in percent."""
_MOVES = [name for name, share in _SHARES.items() for _ in range(share)]
_CHOICES = 10_000
"""How many forms each move has."""
_MOST_MOVES = 8


def drawn(dice: Dice) -> Recipe:
    return tuple(_number(dice) for _ in range(dice.between(3, 6)))


def around(chain: Chain, dice: Dice) -> Recipe:
    """Return a recipe that makes these moves in a row, with at most one other move before and one after them."""
    before, after = ([_number(dice) for _ in range(dice.between(0, 1))] for _ in range(2))
    return _number(dice), *before, *(_in_any_form(_MOVES.index(move), dice) for move in chain), *after


def mutated(recipe: Recipe, other: Recipe, dice: Dice) -> Recipe:
    """Return the recipe with one or two changes. One kind of change continues it with the end of `other`."""
    first, *moves = recipe
    for _ in range(dice.between(1, 2)):
        at = dice.between(0, len(moves) - 1)
        match dice.weighted({"form": 5, "insert": 4, "replace": 1, "delete": len(moves) > 2, "input": 2, "splice": 1}):
            case "form":
                moves[at] = _in_any_form(moves[at], dice)
            case "insert":
                moves.insert(dice.between(0, len(moves)), _number(dice))
            case "replace":
                moves[at] = _number(dice)
            case "delete":
                del moves[at]
            case "input":
                first = _number(dice)
            case "splice":
                moves[at + 1 :] = other[dice.between(1, len(other) - 1) :]
    return first, *moves[:_MOST_MOVES]


def as_variant(recipe: Recipe, variant: Variant) -> Recipe:
    first, *moves = recipe
    return first - first % len(VARIANTS) + VARIANTS.index(variant), *moves


def _number(dice: Dice) -> int:
    return dice.between(0, _CHOICES * len(_MOVES) - 1)


def _in_any_form(move: int, dice: Dice) -> int:
    """Return a number for the same move, with its choices drawn anew."""
    return _number(dice) // len(_MOVES) * len(_MOVES) + move % len(_MOVES)


def built(recipe: Recipe) -> Generated:
    first, variant = recipe[0] // len(VARIANTS), VARIANTS[recipe[0] % len(VARIANTS)]
    builder = ControlFlow(_dice(first), variant)
    x, returned = builder.first(None), []
    for number in recipe[1:]:
        builder.dice, move = _dice(number), _MOVES[number % len(_MOVES)]
        if move == "returned_too":
            returned.append(x)
        elif (made := builder.attempt(getattr(builder, move), x)) is not None:
            builder.pool.append(x)
            x = made
    outputs = {each.held: each for each in (*returned, x)}.values()
    whole = builder.finished(builder.program(*map(builder.returned, outputs)))
    return replace(
        whole,
        # The frameworks do not define the gradient at an index that is out of range.
        mode="reverse" if variant.is_differentiated and builder.is_in_range and whole.is_differentiable else None,
        sharded=variant.sharded,
        only_in=whole.only_in if _suits_tensorflow(whole.program) else "jax",
    )


def _suits_tensorflow(program: Program) -> bool:
    """Return whether TensorFlow is likely to compile the program, since one refusal spoils a whole batch.

    It lacks many ops for integers other than int32, and cannot update a dynamic slice inside a loop.
    """
    has_others = any(var.dtype.kind in "iu" and var.dtype != np.int32 for var in program.all_vars)
    bodies = (body for step in program.steps for body in step.bodies)
    return not (has_others or any("dynamic_update_slice" in body.ops for body in bodies))


def _dice(number: int) -> Dice:
    return Dice(np.random.default_rng(number), ordinary=True)
