"""The lines of the first piece of a compiled run that is wrong."""

from dataclasses import replace

from jitconform.checks import Judgement, pieces
from jitconform.checks.trial import Trial
from jitconform.model.findings import PieceOp
from jitconform.oracle.pieces.cuts import Everywhere
from jitconform.oracle.pieces.judging import WrongPiece
from jitconform.program.program import Program


def first_wrong(trial: Trial, judgement: Judgement) -> tuple[PieceOp, ...]:
    """Return one op for each line of the piece. Nothing if no piece is found to be wrong."""
    if failed := judgement.compared.failed:
        return _narrowed(trial, failed)
    if not pieces.are_possible(trial) or pieces.are_needed(trial) or any(c.is_indirect for c in judgement.comparisons):
        return ()
    # A small function was judged whole, and can have every op cut.
    subject, got = trial.subject, {c.path: c.got for c in judgement.comparisons}
    changed = subject.changed_variables(subject.eager if subject.has_eager_run else None)
    variables = [name for name in changed if f"variable {name!r}" in got]
    failed = pieces.first_wrong(trial, got, variables, Everywhere()) or pieces.first_wrong(trial, got, variables)
    return _lines(trial, failed.piece) if failed else ()


def _narrowed(trial: Trial, failed: pieces.Failed) -> tuple[PieceOp, ...]:
    """A piece of several lines is compiled once more with each op cut. If the fault is then gone, all are named."""
    lines, sites = _lines(trial, failed.piece), set(failed.piece.sites.values())
    if len(lines) < 2:
        return lines
    # An op that the importer writes out in other ops has sites of its own within it.
    exposed = {site[:length] for site in sites for length in range(1, len(site) + 1)}
    finer = pieces.first_wrong(trial, failed.run.arrays, failed.variables, exposed)
    return _lines(trial, finer.piece) if finer and sites.issuperset(finer.piece.sites.values()) else lines


def with_places(trial: Trial, piece: WrongPiece) -> Program:
    """Return the piece's program with each op as it was called, and with each step's place."""
    places = {step: trial.subject.trace.describe(site)[1] for step, site in piece.sites.items()}
    steps = (
        replace(step, place=places[step]) if step in places and places[step].file else step
        for step in piece.as_called.steps
    )
    return replace(piece.as_called, steps=tuple(steps))


def _lines(trial: Trial, piece: WrongPiece) -> tuple[PieceOp, ...]:
    # A piece has no step if its one op is computed by the framework's own kernel.
    sites = list(dict.fromkeys(piece.sites.values())) or ([piece.where.site] if piece.where else [])
    described = [trial.subject.trace.describe(site) for site in sites]
    by_line = {(place.file, place.line, place.scope): PieceOp(op, place.if_known()) for op, place in described}
    return tuple(each for each in by_line.values() if each.place) or tuple(by_line.values())
