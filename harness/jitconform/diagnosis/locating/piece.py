"""The lines of the first piece of a compiled run that is wrong."""

from dataclasses import replace

from jitconform.checks import Judgement, pieces
from jitconform.checks.trial import Trial
from jitconform.model.findings import PieceOp
from jitconform.oracle.pieces.cuts import Everywhere
from jitconform.oracle.pieces.judging import WrongPiece
from jitconform.program.program import Program


def first_wrong(trial: Trial, judgement: Judgement) -> tuple[PieceOp, ...]:
    """A piece of several lines is compiled once more with each op cut. If the fault is then gone, all are named."""
    subject, failed = trial.subject, judgement.compared.failed
    if failed:
        lines = _lines(trial, failed.piece)
        finer = len(lines) > 1 and pieces.first_wrong(
            trial, failed.run.arrays, failed.variables, set(failed.piece.sites)
        )
        return _lines(trial, finer.piece) if finer and set(finer.piece.sites) <= set(failed.piece.sites) else lines
    if not pieces.are_possible(trial) or pieces.are_needed(trial) or any(c.is_indirect for c in judgement.comparisons):
        return ()
    got = {c.path: c.got for c in judgement.comparisons}
    variables = [
        name
        for name in subject.changed_variables(subject.eager if subject.has_eager_run else None)
        if f"variable {name!r}" in got
    ]
    failed = pieces.first_wrong(trial, got, variables, Everywhere()) or pieces.first_wrong(trial, got, variables)
    return _lines(trial, failed.piece) if failed else ()


def with_places(trial: Trial, piece: WrongPiece) -> Program:
    """Return the piece's program, in which each step has its place."""
    places = {step: trial.subject.trace.describe(site)[1] for step, site in piece.sites_of_steps.items()}
    steps = (
        replace(step, place=places[step]) if step in places and places[step].file else step
        for step in piece.program.steps
    )
    return replace(piece.program, steps=tuple(steps))


def _lines(trial: Trial, piece: WrongPiece) -> tuple[PieceOp, ...]:
    described = [trial.subject.trace.describe(site) for site in piece.sites]
    by_line = {
        (place.file, place.line, place.scope): PieceOp(op, place if place.file else None) for op, place in described
    }
    return tuple(each for each in by_line.values() if each.place) or tuple(by_line.values())
