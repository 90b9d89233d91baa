"""Comparing a port with its original: the two formulas in float64, and then the size of the port's rounding errors.

Throughout, `theirs` is the original's program and `own` is the port's.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from jitconform.model import dtypes
from jitconform.model.run import Arrays
from jitconform.oracle.arithmetic import Arithmetic, fingerprint
from jitconform.oracle.band import Band, typical
from jitconform.oracle.borrowing import borrowed
from jitconform.oracle.comparison import Comparison, any_wrong
from jitconform.oracle.derived import DerivedOracle
from jitconform.oracle.importing import Imported
from jitconform.oracle.noting import Origin
from jitconform.oracle.port_screen import COARSER, SharedConstants
from jitconform.program.program import Form, Step, Var

OracleFor = Callable[..., DerivedOracle]
"""Makes the oracle for an imported program. Keyword arguments are further options of `DerivedOracle`."""
_FLOAT32 = np.dtype(np.float32)
_GROSS_GAIN = 16
"""In a large program, a difference that still shows under this many times the noise is reported after one round."""
_FIRST_VALUES = 2**21
_APPROXIMATED = (
    *("bessel_i0e", "bessel_i1e", "digamma", "erfc", "erfinv", "lgamma"),
    *("betainc", "igamma", "igamma_by_a", "igammac", "polygamma", "zeta"),
)
"""StableHLO lacks these ops, so an export has a polynomial or a series in their place."""


def in_double_precision(theirs: Imported, own: Imported, *, shares_constants: bool = False) -> Arithmetic:
    """Return the arithmetic in which two equivalent programs differ only by the rounding of their constants."""
    weights = _large_values(theirs) & _large_values(own)
    arithmetic = Arithmetic(bounded=False, rounded_constants=True, only_constants=True, weights=weights)
    if not shares_constants:
        return arithmetic
    shared = SharedConstants(own.program).of(theirs.program)
    return replace(arithmetic, shared_constants=lambda magnitude, dtype: shared.get((magnitude, dtype)))


def narrowed(imported: Imported, paths: Collection[str]) -> Imported:
    """Return the part of a program that computes these outputs."""
    outputs = {path: var for path, var in imported.program.named_outputs.items() if path in paths}
    return replace(
        imported,
        trace=lambda xp, arrays: {path: x for path, x in imported.trace(xp, arrays).items() if path in outputs},
        program=replace(imported.program, outputs=tuple(outputs.values()), paths=tuple(outputs)).pruned(),
        outputs={path: imported.outputs[path] for path in outputs},
    )


def as_exported(theirs: Imported) -> Imported:
    """Return the original of an export, with rounding error added to each function that the export approximates."""

    def passed_on(operand: Var, result: Var, *, is_narrow: bool) -> Step:
        options = {"kernel": tuple, "is_narrow": is_narrow}
        return Step(borrowed("approximation"), (operand,), (result,), options, several=True)

    steps: list[Step] = []
    for step in theirs.program.steps:
        if step.name not in _APPROXIMATED:
            steps.append(step)
            continue
        # For 16 bits the approximation is computed in float32.
        (result,) = step.results
        exact, near = replace(result), result if dtypes.bits(result.dtype) > 16 else Var(result.shape, _FLOAT32)
        steps += replace(step, results=(exact,)), passed_on(exact, near, is_narrow=True)
        steps += [] if near is result else [passed_on(near, result, is_narrow=False)]
    return replace(theirs, program=replace(theirs.program, steps=tuple(steps)))


def compare_some(oracle_for: OracleFor, theirs: Imported, own: Imported, paths: Collection[str]) -> list[Comparison]:
    """Compare these arrays of two large programs that share their constants.

    A bug spoils most arrays, so the first few are compared alone. If one of them is wrong, the rest are left out.
    """
    if not paths:
        return []
    ordered, base = _in_order(own, paths), in_double_precision(theirs, own, shares_constants=True)
    sizes = np.cumsum([own.program.named_outputs[path].size for path in ordered])
    count, compared = max(1, int(np.count_nonzero(sizes <= _FIRST_VALUES))), list[Comparison]()
    for batch in (ordered[:count], ordered[count:]):
        if batch and not any_wrong(compared):
            compared += compare_programs(oracle_for, narrowed(theirs, batch), narrowed(own, batch), base)
    return compared


def compare_programs(
    oracle_for: OracleFor, theirs: Imported, own: Imported, base: Arithmetic | None = None
) -> list[Comparison]:
    """Compare two programs in float64. Each one's band allows only for the rounding of its constants."""
    base = base or in_double_precision(theirs, own)
    oracles = [oracle_for(each, base=base) for each in (theirs, own)]
    for round_index, compared in enumerate(_rounds(oracles, theirs, own)):
        if not any_wrong(compared):
            return compared
        if base.shared_constants and not round_index:
            amplified = [replace(each, base=replace(base, gain=_GROSS_GAIN)) for each in oracles]
            if 2 * _count_wrong(next(_rounds(amplified, theirs, own))) >= _count_wrong(compared):
                break
    return oracles[1].leaving_out_kinks(oracles[0].leaving_out_kinks(compared))


def _count_wrong(compared: list[Comparison]) -> int:
    return sum(int(np.count_nonzero(c.wrong)) for c in compared)


def _in_order(own: Imported, paths: Collection[str]) -> list[str]:
    """Sort the paths as the port computes them, so that the first wrong array is the nearest to the bug."""
    order, outputs = {var: at for at, var in enumerate(own.program.all_vars)}, own.program.named_outputs
    return sorted((path for path in outputs if path in paths), key=lambda path: order[outputs[path]])


def _rounds(oracles: list[DerivedOracle], theirs: Imported, own: Imported) -> Iterator[list[Comparison]]:
    """Yield the comparisons of the two programs after each round of runs with noise."""
    are_apart, paths = own.options.level is not None, _in_order(own, theirs.program.paths)
    tolerance, is_gradient = oracles[0].tolerance, oracles[0].gradient
    oracles = [replace(each, tolerance=None) for each in oracles]

    def comparison(path: str, right: Band, port: Band) -> Comparison:
        band = replace(right, budget=right.budget + port.budget, signed=False).within(tolerance)
        if dtypes.is_float(band.dtype) and dtypes.bits(band.dtype) < 32:
            band = replace(band, dtype=_FLOAT32)
        is_open = np.zeros(port.right.shape, bool) | (port.unsettled & (np.isfinite(port.right) | (not is_gradient)))
        for masks in (masks for oracle in oracles for masks in oracle.open_elements.values()):
            is_open |= masks[path]
        is_open |= are_apart and Origin.OTHER_DRAW in theirs.origins[path] | own.origins[path]
        # A gradient is not judged where the original has none, but only a kink excuses the port.
        is_open &= np.isfinite(port.right) | (not is_gradient) | (are_apart and Origin.OTHER_DRAW in own.origins[path])
        return Comparison.of(path, band, port.right, None).leaving_out(is_open)

    for right, port in zip(oracles[0].bands(), oracles[1].bands(), strict=False):
        yield [comparison(path, right[path], port[path]) for path in paths]


def compare_rounding(
    oracle_for: OracleFor, theirs: Imported, compiled: Mapping[str, Comparison], eager: Arrays
) -> list[Comparison]:
    """Compare the port's compiled run with its original's band. `eager` is the original's eager result.

    Return an empty list if every element is in its band after the first round.

    The port's formula may cancel where the original's does not. Such an element is not held to a relative error, but
    gets no more than a few times the array's typical budget: a port that rounds coarsely, or overflows, is at fault.
    """

    def allowing_for_the_port(path: str, band: Band) -> Band:
        if path not in compiled:
            return band
        port = compiled[path].band
        band = replace(band, unsettled=band.unsettled | (port.unsettled & np.isfinite(port.right)))
        if not dtypes.is_inexact(band.dtype):
            return band
        budget = np.maximum(band.budget, 2 * dtypes.ulp(band.right, band.dtype))
        floor = COARSER * np.maximum(budget, max(typical(budget), dtypes.eps(band.dtype) * typical(band.right)))
        signed = (
            band.signed
            & (port.right == 0)
            & (np.signbit(band.right.real) == np.signbit(eager.get(path, band.right).real))
        )
        return replace(band, budget=np.maximum(budget, np.minimum(budget + 2 * port.budget, floor)), signed=signed)

    oracle = oracle_for(theirs, base=Arithmetic(rounded_constants=True), adjusted=allowing_for_the_port)
    got = {path: c.got for path, c in compiled.items()}
    if not got or not any(band.rejects(got[path]).any() for path, band in next(oracle.bands()).items() if path in got):
        return []
    compared = oracle.compare(got, {path: c.eager for path, c in compiled.items() if c.eager is not None})
    # What a rule excused in the port's own program, such as a flushed subnormal, stays excused.
    of_port = (compiled[c.path] for c in compared)
    compared = [c.leaving_out(c.wrong & port.band.rejects(c.got)) for c, port in zip(compared, of_port, strict=True)]
    return oracle.leaving_out_kinks(compared)


def _large_values(imported: Imported) -> set[tuple[int, str]]:
    """Return the fingerprints of a program's variables and constant arrays. Any that both programs have are weights."""
    constants = (step.options["value"] for step in imported.program.steps if step.op is Form.CONSTANT)
    arrays = (*constants, *imported.arrays[imported.count :])
    return {fingerprint(array) for array in arrays if array.size > 1 and dtypes.is_inexact(array.dtype)}
