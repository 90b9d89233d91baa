"""A portable function as plain data: it can be sent to a runner, edited and printed.

The oracle's `Program` will not do, since it unrolls the loops and branches that a fault may need.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from jitconform.model.arguments import Arguments, named_leaves
from jitconform.model.dtypes import Array, DType
from jitconform.model.errors import CaseError
from jitconform.ops import CATALOGUE
from jitconform.ops.op import Op
from jitconform.oracle.evaluation import Arithmetic, Evaluation
from jitconform.program.derivatives import DifferentiatingRecorder
from jitconform.program.namespace import Flat, Namespace, on_machine
from jitconform.program.program import Node, Recorder

CONSTANT, SCAN, COND = "constant", "scan", "cond"


@dataclass(frozen=True, eq=False)
class Term:
    """An input of a listing, or a result of one of its steps."""

    shape: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True, eq=False)
class Step:
    op: str
    """A name in the catalogue, or one of the three above."""
    operands: tuple[Term, ...]
    """A scan's are the first carries and then the scanned arrays. A cond's start with the condition."""
    results: tuple[Term, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    bodies: tuple["Listing", ...] = ()
    several: bool = False
    """Whether its results come as a sequence."""

    @property
    def uses(self) -> Iterator[Term]:
        yield from self.operands
        for body in self.bodies:
            yield from body.uses

    def play(self, xp: Any, known: Mapping[Term, Any]) -> Sequence[Any]:
        operands, count = [known[term] for term in self.operands], len(self.results)
        bodies = [partial(body.play, xp, known) for body in self.bodies]
        if self.op == CONSTANT:
            result = xp.asarray(self.options["value"])
        elif self.op == SCAN:
            result = xp.scan(lambda carry, x: bodies[0](*carry, *x), operands[:count], operands[count:])
        elif self.op == COND:
            result = xp.cond(operands[0], *bodies, *operands[1:])
        else:
            result = CATALOGUE[self.op].apply(getattr(xp, self.op), operands, self.options)
        return list(result) if self.several else [result]


@dataclass(frozen=True, eq=False)
class Listing:
    """Itself a portable function, of one array for each input. A body may also use the terms around it."""

    inputs: tuple[Term, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Term, ...]

    @classmethod
    def of(cls, function: Callable[..., Any], arguments: Arguments, *, invalid: bool = False) -> Self:
        """Record a portable function. `invalid` admits a last call that the op's reference rejects."""
        tracer = Tracer(invalid=invalid)
        inputs = tuple(Term(array.shape, array.dtype) for array in arguments.arrays)
        args, kwargs = arguments.rebuild(inputs)
        result = on_machine(Namespace(tracer), function, lambda leaf: isinstance(leaf, Term))(*args, **kwargs)
        return cls(inputs, tuple(tracer.steps), tuple(named_leaves(result).values())).pruned()

    def __call__(self, xp: Any, *arrays: Any) -> Any:
        results = self.play(xp, {}, *arrays)
        return results[0] if len(results) == 1 else results

    def play(self, xp: Any, around: Mapping[Term, Any], *arrays: Any) -> list[Any]:
        known = {**around, **dict(zip(self.inputs, arrays, strict=True))}
        for step in self.steps:
            known.update(zip(step.results, step.play(xp, known), strict=True))
        return [known[term] for term in self.outputs]

    @property
    def uses(self) -> Iterator[Term]:
        for step in self.steps:
            yield from step.uses
        yield from self.outputs

    @property
    def all_steps(self) -> list[Step]:
        """With those of the bodies."""
        return [each for step in self.steps for each in (*(s for b in step.bodies for s in b.all_steps), step)]

    @property
    def ops(self) -> list[str]:
        return [step.op for step in self.all_steps if step.op != CONSTANT]

    def pruned(self) -> Self:
        """Without the steps that no output depends on."""
        needed, kept = set(self.outputs), []
        for step in reversed(self.steps):
            if needed.intersection(step.results):
                kept.append(replace(step, bodies=tuple(body.pruned() for body in step.bodies)))
                needed.update(kept[-1].uses)
        return replace(self, steps=tuple(reversed(kept)))

    def rewritten(self, change: Callable[[Step], Step]) -> Self:
        changed = map(change, self.steps)
        return replace(
            self, steps=tuple(replace(s, bodies=tuple(b.rewritten(change) for b in s.bodies)) for s in changed)
        )

    def substituted(self, instead: Mapping[Term, Term]) -> Self:
        def each(terms: Sequence[Term]) -> tuple[Term, ...]:
            return tuple(instead.get(term, term) for term in terms)

        steps = [
            replace(step, operands=each(step.operands), bodies=tuple(body.substituted(instead) for body in step.bodies))
            for step in self.steps
        ]
        return replace(self, steps=tuple(steps), outputs=each(self.outputs)).pruned()

    def values(self, arrays: Sequence[Array], terms: Sequence[Term]) -> list[Array]:
        """What the reference makes of these terms, rounded to their dtypes."""
        recorder, asked = DifferentiatingRecorder(), replace(self, outputs=tuple(terms)).pruned()
        with np.errstate(all="ignore"):
            program = recorder.record(recorder.native(asked), Arguments.of(arrays, {}))
            outputs = Evaluation(program, arrays, Arithmetic(), np.random.default_rng(0)).outputs.values()
            return [np.asarray(value).astype(term.dtype) for value, term in zip(outputs, terms, strict=True)]


class Tracer:
    """The machine that makes listings."""

    def __init__(self, *, invalid: bool = False) -> None:
        self.steps: list[Step] = []
        self._invalid = invalid

    def constant(self, value: Array) -> Term:
        return self._note(Step(CONSTANT, (), (Term(value.shape, value.dtype),), {"value": value}))[0]

    def describe(self, held: Term) -> tuple[tuple[int, ...], DType]:
        return held.shape, held.dtype

    def apply(self, op: Op, operands: Sequence[Term], options: Mapping[str, Any]) -> Term | tuple[Term, ...]:
        try:
            nodes = Recorder().apply(op, [Node(term.shape, term.dtype) for term in operands], options)
        except CaseError:
            if not self._invalid:
                raise
            nodes = Node((), operands[0].dtype)
        several = not isinstance(nodes, Node)
        results = tuple(Term(node.shape, node.dtype) for node in ([nodes] if isinstance(nodes, Node) else nodes))
        self._note(Step(op.name, tuple(operands), results, options, several=several))
        return results if several else results[0]

    def scan(self, step: Callable[[list[Any], list[Any]], list[Any]], init: list[Any], xs: list[Any]) -> Any:
        if len({x.shape[:1] for x in xs}) != 1 or xs[0].shape[:1] in ((), (0,)):
            raise CaseError("xp.scan takes arrays with first axes of one length, from 1 up")
        rows = [Term(x.shape[1:], x.dtype) for x in xs]
        body = self._body(lambda terms: step(terms[: len(init)], terms[len(init) :]), [*init, *rows])
        _require_alike(body.outputs, init, "xp.scan's step must return what it carries")
        stacked = tuple(Term((xs[0].shape[0], *term.shape), term.dtype) for term in init)
        return self._note(Step(SCAN, (*init, *xs), stacked, bodies=(body,), several=True))

    def cond(self, condition: Any, if_true: Flat, if_false: Flat, operands: list[Any]) -> Any:
        bodies = self._body(if_true, operands), self._body(if_false, operands)
        _require_alike(bodies[0].outputs, bodies[1].outputs, "xp.cond's branches must return alike")
        results = tuple(map(replace, bodies[0].outputs))
        return self._note(Step(COND, (condition, *operands), results, bodies=bodies, several=True))

    def _body(self, function: Flat, like: Sequence[Term]) -> Listing:
        around, inputs, self.steps = self.steps, list(map(replace, like)), []
        try:
            outputs = tuple(function(inputs))
            return Listing(tuple(inputs), tuple(self.steps), outputs)
        finally:
            self.steps = around

    def _note(self, step: Step) -> tuple[Term, ...]:
        self.steps.append(step)
        return step.results


def _require_alike(some: Sequence[Term], others: Sequence[Term], rule: str) -> None:
    if [(term.shape, term.dtype) for term in some] != [(term.shape, term.dtype) for term in others]:
        raise CaseError(rule)
