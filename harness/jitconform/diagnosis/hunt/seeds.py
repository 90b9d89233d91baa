"""What a generated program is known by, and made from again."""

from typing import TypeAlias

from jitconform.diagnosis.hunt.builder import Generated
from jitconform.diagnosis.hunt.generator import generate
from jitconform.diagnosis.hunt.steered import recipes

Seed: TypeAlias = tuple[int, ...]
"""One number stands for a program of any ops. Several are the recipe of an exact program."""


def generated_from(seed: Seed) -> Generated:
    return generate(*seed) if len(seed) == 1 else recipes.built(seed)


def written(seed: Seed) -> str:
    return ".".join(map(str, seed))
