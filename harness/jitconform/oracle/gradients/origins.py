"""Finding the op at fault in a derivative that is known to be wrong."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.oracle.arithmetic import Arithmetic, Noise, widened
from jitconform.oracle.gradients.differences import Differences
from jitconform.oracle.gradients.runs import EXACT, Pair, Run, RunMachine
from jitconform.oracle.gradients.search import Mismatch, mismatch
from jitconform.oracle.importing import Importer, Rule
from jitconform.oracle.noting import Held, Site, Unimportable
from jitconform.program.namespace import Value
from jitconform.program.program import Step, Var

Watch = Callable[[Site, Step, Sequence[Held], Sequence[Held]], None]
"""A callback for each step of a run. It gets the step's site, the step, its operands and its results."""

_AS_COMPILED = (Arithmetic(instead={"chain": np.multiply}), Arithmetic(noise=Noise.ROUNDED))
"""A NaN may come from the formula itself, from the range of the dtype, or from rounding."""


def of_lost_number(here: Differences, position: int) -> Site | None:
    """Return the op in the derivative that creates the NaN or the infinity which reaches its result at `position`."""
    makers: dict[tuple[Var, Callable[[Array], Array]], Site] = {}

    def watch(site: Site, step: Step, operands: Sequence[Held], results: Sequence[Held]) -> None:
        for result in (each for each in results if dtypes.is_inexact(each.var.dtype)):
            for test in (test for test in (np.isnan, np.isinf) if test(result.value).any()):
                inherited = (makers[x.var, test] for x in operands if (x.var, test) in makers)
                makers[result.var, test] = next(inherited, site)

    for arithmetic in _AS_COMPILED:
        var = _watched(here, here.pair.point, watch, arithmetic)[position].held.var
        if site := makers.get((var, np.isnan)) or makers.get((var, np.isinf)):
            return site
    return None


def of_jump(here: Differences, beside: Sequence[Array]) -> Site | None:
    """Return the first op in the derivative that takes another branch at the nearby point `beside`."""

    def decisions(point: Sequence[Array]) -> dict[tuple[Site, int], int]:
        digests, count = {}, Counter[Site]()

        def watch(site: Site, step: Step, operands: Sequence[Held], results: Sequence[Held]) -> None:
            if step.name in ("sign", "step") or not dtypes.is_inexact(step.results[0].dtype):
                count[site] += 1
                digests[site, count[site]] = hash(np.asarray(results[0].value).real.astype(float).round(3).tobytes())

        _watched(here, point, watch, EXACT)
        return digests

    at_the_point, nearby = decisions(here.pair.point), decisions(beside)
    return next((site for (site, turn), digest in at_the_point.items() if nearby.get((site, turn)) != digest), None)


def rules_in(pair: Pair, rng: np.random.Generator) -> list[tuple[Rule, list[int]]]:
    """Return each op that the derivative passes through, with the positions of the operands that the point moves."""
    run = Run(pair, rng)
    run.rules = []
    sources = [run.given(x, dtype) for x, dtype in zip(pair.point, pair.dtypes, strict=True)]
    moving = {x.held.var for x in sources}
    for step in run.program(pair.function(run, sources)).steps:
        if moving.intersection(step.operands):
            moving.update(step.results)
    used = (_returning(rule, [at for at, x in enumerate(rule.results) if x.held.var in moving]) for rule in run.rules)
    used = (rule for rule in used if rule.results)
    firsts = ((rule, {x.held.var: at for at, x in reversed(list(enumerate(rule.operands)))}) for rule in used)
    return [(rule, sorted(at for var, at in first_uses.items() if var in moving)) for rule, first_uses in firsts]


def _returning(rule: Rule, positions: Sequence[int]) -> Rule:
    """Keep only the rule's results at `positions`. Unused results, like a solver's statistics, need no derivative."""

    def vjp(xp: Importer, operands: Sequence[Value], cotangents: Sequence[Array]) -> Sequence[Value]:
        given = dict(zip(positions, cotangents, strict=True))
        return rule.vjp(xp, operands, [given.get(at, np.zeros(y.shape, y.dtype)) for at, y in enumerate(rule.results)])

    def chosen(results: Sequence[Value]) -> list[Value]:
        return [results[at] for at in positions]

    return replace(
        rule,
        results=chosen(rule.results),
        function=lambda xp, operands: chosen(rule.function(xp, operands)),
        vjp=vjp,
        jvp=lambda xp, operands, tangents: chosen(rule.jvp(xp, operands, tangents)),
    )


def wrong_rules(
    rules: Sequence[tuple[Rule, list[int]]], whole: Pair, rng: np.random.Generator
) -> Iterator[tuple[Rule, int, Mismatch]]:
    """Test each op alone, at the operands that it really got. Yield each that fails, with the operand at fault."""
    for rule, positions in rules:
        with suppress(Unimportable):
            if wrong := _wrong_alone(rule, positions, whole, rng):
                yield rule, *wrong


def _wrong_alone(
    rule: Rule, positions: Sequence[int], whole: Pair, rng: np.random.Generator
) -> tuple[int, Mismatch] | None:
    if not positions or not isinstance(
        wrong := mismatch(here := Differences(_alone(rule, positions, whole, rng), rng)), Mismatch
    ):
        return None
    # A solver may compute with a matrix's factors, but give its gradient to the matrix. Neither can be tested alone.
    ignored = list(map(here.ignores, range(len(positions))))
    if (True, False) in ignored and (False, True) in ignored:
        return _wrong_alone(
            rule, [at for at, each in zip(positions, ignored, strict=True) if not any(each)], whole, rng
        )
    return positions[wrong.element[0]], wrong


def _alone(rule: Rule, positions: Sequence[int], whole: Pair, rng: np.random.Generator) -> Pair:
    """Return the pair of one op and its derivative. An array that is passed as several operands moves as one."""
    variables = [x.held.var for x in rule.operands]
    values, is_reverse = [widened(x.held.value, x.dtype) for x in rule.operands], whole.cotangents is not None

    def operands(xp: Importer, moved: Sequence[Value]) -> list[Value]:
        given = {variables[at]: x for at, x in zip(positions, moved, strict=True)}
        return [
            given[var] if var in given else xp.given(x, var.dtype) for var, x in zip(variables, values, strict=True)
        ]

    def derivative(xp: Importer, moved: Sequence[Value], directions: Sequence[Array]) -> Sequence[Value]:
        if is_reverse:
            gradients = list(zip(variables, rule.vjp(xp, operands(xp, moved), directions), strict=True))
            return [reduce(add, (g for var, g in gradients if var is variables[at])) for at in positions]
        given = {variables[at]: v for at, v in zip(positions, directions, strict=True)}
        tangents = [given.get(var, np.zeros_like(x)) for var, x in zip(variables, values, strict=True)]
        return rule.jvp(xp, operands(xp, moved), tangents)

    # For a scalar result the cotangent is 1, so that a message can show the derivative itself.
    is_scalar = len(rule.results) == 1 and rule.results[0].size == 1
    signs = (
        np.ones(y.shape) if is_scalar else rng.uniform(0.5, 1.5, y.shape) * rng.choice([-1, 1], y.shape)
        for y in rule.results
    )
    return replace(
        whole,
        function=lambda xp, moved: rule.function(xp, operands(xp, moved)),
        derivative=derivative,
        point=[values[at] for at in positions],
        dtypes=[rule.operands[at].dtype for at in positions],
        cotangents=[g.astype(y.dtype) for g, y in zip(signs, rule.results, strict=True)] if is_reverse else None,
        line_of=lambda site: site,
    )


def _watched(here: Differences, point: Sequence[Array], watch: Watch, arithmetic: Arithmetic) -> Sequence[Value]:
    class Watching(RunMachine):
        def noted(
            self, step: Step, operands: Sequence[Held], values: Sequence[Array], exact: Sequence[Array]
        ) -> tuple[Held, ...]:
            results = super().noted(step, operands, values, exact)
            watch(self.site, step, operands, results)
            return results

    run = Run(here.pair, here.rng, arithmetic, machine=Watching)
    sources = [run.given(np.asarray(x), dtype) for x, dtype in zip(point, here.pair.dtypes, strict=True)]
    return here.pair.derivative(run, sources, here.directions)
