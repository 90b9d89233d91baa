"""Checking a gradient against finite differences. A compiled gradient can match its own trace and still be wrong.

What the differences show is reported as gaps, the caveats that a user can allow by name.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from jitconform.checks.pairs import Orders
from jitconform.checks.trial import Trial
from jitconform.checks.truth import Compared
from jitconform.model import dtypes
from jitconform.model.faults import Blame, Kind
from jitconform.model.gaps import Caveat, Effect, Gap
from jitconform.model.place import Place
from jitconform.model.result import Result, divergence
from jitconform.model.time_limit import OutOfTime
from jitconform.model.wording import at_line, listed
from jitconform.ops import CATALOGUE
from jitconform.oracle.gradients import origins, search, stops
from jitconform.oracle.gradients.differences import Differences
from jitconform.oracle.gradients.search import Doubt, Mismatch
from jitconform.oracle.importing import Rule
from jitconform.oracle.noting import Site, Unimportable

_DOUBTS = {
    Doubt.IMPRECISE: "its function is too rough for finite differences, or a loop in it has not converged",
    Doubt.SOLVER: "the tolerance of its solver may explain that",
    Doubt.SAMPLER: "a sampler's gradient need not be that of its algorithm",
    Doubt.PHASES: "the phases of complex factors are not unique",
}
_ANOTHER_FORMULA = "write that step in other ops, or give it a custom derivative"
_IN_DOMAIN = "keep each op's input in its domain, also in a branch that `where` does not select"


def examined(trial: Trial, result: Result, compared: Compared, *, has_reference: bool) -> Result:
    """Add what finite differences show to a gradient cell's result. If the cell has failed, they may explain why."""
    is_off_another = not result.ok and result.blame in (Blame.OP, Blame.PORT) and (trial.reference or trial.original)
    if trial.resized or trial.screening or trial.case.is_catalogued or not (result.ok or is_off_another):
        return result
    try:
        with trial.function.kept():
            gaps = list(_Examiner(trial, compared).gaps())
            if result.ok and trial.reference and not has_reference and all(g.effect is not Effect.FAILS for g in gaps):
                result = _against_the_reference(trial, result)
    except Unimportable as reason:
        why = f"the gradient could not be compared with its function, since {reason}"
        gaps = [Gap(Caveat.NO_INDEPENDENT_TRUTH, Effect.CAVEAT, why)]
    if result.ok:
        return result.with_gaps(*gaps)
    if not (wrong := next((gap for gap in gaps if gap.effect is Effect.FAILS), None)):
        return result
    result = replace(result, message=f"{result.message}; {wrong.why}")
    # A port may share a surrogate gradient with its original, and differ from it for another reason.
    return result if trial.original else result.blaming(Blame.RULE)


def _against_the_reference(trial: Trial, result: Result) -> Result:
    """Compare the gradient with finite differences of a reference that cannot be differentiated."""
    orders, rng = Orders(trial), np.random.default_rng([trial.seed, 2**35])
    assert trial.reference is not None
    if len(orders.modes) > 1:
        raise Unimportable("only a first derivative is compared with finite differences of the reference")
    wrong = search.mismatch(here := Differences(orders.with_reference(trial.reference), rng))
    if wrong in (None, Doubt.SLIGHT):
        return result
    assert wrong is not None
    if isinstance(wrong, Doubt) or wrong.doubt:
        raise Unimportable(_DOUBTS[wrong if isinstance(wrong, Doubt) else wrong.doubt or Doubt.IMPRECISE])
    if stops.are_honoured(Differences(orders.pair(1), rng)):
        raise Unimportable("it has a stop_gradient, which the reference cannot have")
    why = f"{_element(orders, here, 1, wrong)} is {wrong.claimed:.6g} where the reference's is {wrong.true:.6g}"
    return divergence(Kind.WRONG_DERIVATIVE, why, Blame.PORT)


class _Examiner:
    def __init__(self, trial: Trial, compared: Compared) -> None:
        self._trial, self._compared, self._orders = trial, compared, Orders(trial)
        self._rng = np.random.default_rng([trial.seed, 2**34])
        self._custom: dict[int, dict[str, Place]] = {}

    def gaps(self) -> Iterator[Gap]:
        """Check each order of derivative against differences of the order below. Stop at the first wrong order."""
        last = len(self._orders.modes)
        for order in range(1, last + 1):
            here = Differences(self._orders.pair(order), self._rng, self._exact if order == last else None)
            if order == 1 and not here.is_finite and self._is_finite:
                raise Unimportable("in double precision the function takes a path on which it is not finite")
            if gap := self._of_order(order, here):
                yield gap
                if gap.effect is Effect.FAILS and order < last:
                    return
        yield from self._of_non_finite(last, here)

    @property
    def _is_finite(self) -> bool:
        """Return whether the function's results are finite when it runs in its own dtypes."""
        function = self._trial.function
        results = function.arrays(function.any_run if function.has_eager_run else None)
        return all(np.isfinite(results[path]).all() for path in self._trial.derivative.outputs if path in results)

    @property
    def _exact(self) -> list[np.ndarray] | None:
        """Return the gradient in double precision, if judging the compiled run has computed a usable one."""
        imported, names = self._compared.imported, self._trial.derivative.names
        if not imported or imported.left_the_range or imported.drawn or any(n not in imported.outputs for n in names):
            return None
        return [imported.outputs[name] for name in names]

    def _of_order(self, order: int, here: Differences) -> Gap | None:
        # In a large function, test the custom rules first. The search for a wrong element takes a hundred runs, and
        # testing the rules far fewer. And with 16-bit constants, the differences of a whole model are too coarse to
        # show one layer's wrong rule.
        may_hide_one = here.has_coarse_constants and self._trial.function.trace_info.has_own_derivatives
        if here.is_large and (here.failed_parts or may_hide_one):
            with suppress(Unimportable):
                if gap := self._of_custom_rules(order, here):
                    return gap
        return self._of_mismatch(order, here, mismatch) if (mismatch := search.mismatch(here)) else None

    def _of_custom_rules(self, order: int, here: Differences) -> Gap | None:
        if order not in self._custom:
            self._custom[order] = self._custom_rules(order, only_first=here.is_large)
        if not (wrong := self._custom[order]):
            return None
        advice = "fix the rule, or allow it if it is a deliberate surrogate"
        return Gap(Caveat.CUSTOM_DERIVATIVE, Effect.FAILS, "; ".join(wrong), advice, place=next(iter(wrong.values())))

    def _of_mismatch(self, order: int, here: Differences, wrong: Mismatch | Doubt) -> Gap | None:
        try:
            if gap := self._of_custom_rules(order, here):
                return gap
        except Unimportable:
            # The gradient is still wrong if its source line cannot be found.
            if wrong is Doubt.SLIGHT:
                raise
        if wrong is Doubt.SLIGHT:
            return None
        if isinstance(wrong, Doubt):
            return Gap(Caveat.NO_INDEPENDENT_TRUTH, Effect.CAVEAT, f"the gradient was not confirmed: {_DOUBTS[wrong]}")
        why = f"{_element(self._orders, here, order, wrong)} is {wrong.claimed:.6g}"
        why += f" where finite differences give {wrong.true:.6g}"
        if wrong.doubt:
            return Gap(Caveat.NO_INDEPENDENT_TRUTH, Effect.CAVEAT, f"{why}; {_DOUBTS[wrong.doubt]}")
        with suppress(OutOfTime, Unimportable):
            if wrong.beside and (site := origins.of_jump(here, wrong.beside)):
                return self._wrong(f"{why}; it is wrong only at this point, through a special case in", order, site)
            if not self._trial.is_portable and (rule := next(self._wrong_rules(order, are_custom=False), None)):
                return self._wrong(f"{why}; it comes from the derivative of", order - 1, rule[0].site)
        return Gap(Caveat.WRONG_DERIVATIVE, Effect.FAILS, why, _ANOTHER_FORMULA)

    def _wrong(self, why: str, order: int, site: Site) -> Gap:
        words, ops = self._op_at(order, site)
        place = self._orders.trace(order).describe(site)[1].if_known()
        return Gap(Caveat.WRONG_DERIVATIVE, Effect.FAILS, f"{why} {words}", _ANOTHER_FORMULA, ops, place=place)

    def _custom_rules(self, order: int, *, only_first: bool) -> dict[str, Place]:
        """Describe each custom rule that is wrong when tested alone, with the source location of its first wrong call.

        Where custom rules are nested, only the innermost wrong rule is reported.
        """
        if self._trial.is_portable:
            return {}
        sites, described = list[Site](), dict[str, tuple[str, Place]]()
        for rule, position, wrong in self._wrong_rules(order, are_custom=True):
            if rule.line and not wrong.doubt and not any(site[: len(rule.site)] == rule.site for site in sites):
                sites.append(rule.site)
                line, call = rule.line(position), self._orders.trace(order - 1).describe(rule.site)[1]
                which = f"the custom derivative{at_line((line if line.file else call).if_known())}"
                words = f"{which} gives {wrong.claimed:.6g} where its forward function's is {wrong.true:.6g}"
                described.setdefault(which, (words, call))
                if only_first:  # A quantised model has the same rule in each of its layers.
                    break
        return dict(described.values())

    def _wrong_rules(self, order: int, *, are_custom: bool) -> Iterator[tuple[Rule, int, Mismatch]]:
        trace = self._orders.for_rules(order - 1)
        pair = self._orders.pair(order, trace)
        rules = [each for each in origins.rules_in(pair, self._rng) if bool(each[0].line) == are_custom]
        if not are_custom:
            rules = list({str(trace.describe(each[0].site)): each for each in reversed(rules)}.values())[::-1]
        return origins.wrong_rules(rules, pair, self._rng)

    def _of_non_finite(self, order: int, here: Differences) -> Iterator[Gap]:
        """Fail a NaN or an infinity in the gradient where finite differences are finite. Elsewhere it is not judged."""
        trial, names = self._trial, self._trial.derivative.names
        got = {c.path: c.got for c in self._compared.comparisons if c.path in names}
        lost = [~np.isfinite(got[name]) if name in got else np.zeros((), bool) for name in names]
        if not any(mask.any() for mask in lost):
            return
        if self._is_finite and (finite := search.finite_derivative(here, lost)):
            (position, index), true = finite
            array = got[names[position]]
            why = f"the {_indexed(names[position], array.shape, index)} is {array.flat[index]}"
            why += f" where finite differences give {true + 0.0:.6g}"
            words, ops = self._op_at(order, site) if (site := origins.of_lost_number(here, position)) else ("", ())
            yield Gap(
                Caveat.GRADIENT_NAN, Effect.FAILS, why + f"; it comes from {words}" * bool(words), _IN_DOMAIN, ops
            )
            return
        nan = tuple(name for name, array in got.items() if np.isnan(array).any())
        if nan and not any(np.isnan(a).any() for a in trial.arguments.arrays if dtypes.is_inexact(a.dtype)):
            why = f"the {listed(nan)} has NaN where the function has no derivative, and is not judged there"
            yield Gap(Caveat.GRADIENT_NAN, Effect.CAVEAT, why, _IN_DOMAIN, nan)

    def _op_at(self, order: int, site: Site) -> tuple[str, tuple[str, ...]]:
        """Return the op and its source line as text, and the catalogue ops that it is part of, outermost first."""
        trace = self._orders.trace(order)
        op, place = trace.describe(site)
        by_call = _ops_by_call(self._trial.cell.framework)
        names = (name.rpartition(".")[2].strip("_").removesuffix("_v2") for name in (*trace.functions_at(site), op))
        ops = tuple(dict.fromkeys(each for name in names for each in by_call.get(name, ())))
        return f"{ops[0] if ops else op}{at_line(place.if_known())}", ops


def _element(orders: Orders, here: Differences, order: int, mismatch: Mismatch) -> str:
    position, index = mismatch.element
    what = "derivative" if order == 1 else "second derivative" if order == 2 else f"derivative of order {order}"
    return f"the {what} by {_indexed(orders.sources[position], here.pair.point[position].shape, index)}"


def _indexed(name: str, shape: Sequence[int], index: int) -> str:
    return name + str(list(map(int, np.unravel_index(index, shape)))) * bool(shape)


@cache
def _ops_by_call(framework: str) -> dict[str, list[str]]:
    """Map each catalogue op's name, and the last part of the name of its framework call, to the ops' names."""
    by_name: dict[str, list[str]] = {}
    for op in CATALOGUE.values():
        if call := getattr(op, framework):
            called = call.rpartition(".")[2] if isinstance(call, str) else None
            names = getattr(getattr(call, "__code__", None), "co_names", ())
            for name in {op.name, called or next((each for each in names if op.name in each), op.name)}:
                by_name.setdefault(name, []).append(op.name)
    return by_name
