"""The LAPACK custom calls in an export for the CPU, translated to `jax.lax`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax
from jax import numpy as jnp

from jitconform.backends.jax.stablehlo.reading import Operation
from jitconform.oracle.importing import Unmapped


def _letter(op: Operation, name: str) -> str:
    """Return an option of a LAPACK call as LAPACK's own letter, such as "L" for `uplo`."""
    if not (codes := op.numbers("mhlo.backend_config", name) or op.numbers("backend_config", name)):
        raise Unmapped
    return chr(codes[0])


def _succeeded(a: Any) -> Any:
    """Return LAPACK's status for success. On a failure `lax` itself gives the NaN that the module would put in."""
    return jnp.zeros(a.shape[:-2], np.int32)


def _trsm(op: Operation, a: Any, b: Any, *scale: Any) -> Any:
    side, uplo, how, diagonal = (_letter(op, name) for name in ("side", "uplo", "trans_x", "diag"))
    flags = {"left_side": side == "L", "lower": uplo == "L", "unit_diagonal": diagonal == "U"}
    x = lax.linalg.triangular_solve(a, b, transpose_a=how != "N", conjugate_a=how == "C", **flags)
    return x * scale[0] if scale else x


def _potrf(op: Operation, a: Any) -> Any:
    if _letter(op, "uplo") != "L":
        raise Unmapped
    return lax.linalg.cholesky(a, symmetrize_input=False), _succeeded(a)


def _getrf(op: Operation, a: Any) -> Any:
    packed, pivots, _ = lax.linalg.lu(a)
    return packed, pivots + 1, _succeeded(a)


def _syevd(op: Operation, a: Any) -> Any:
    return *lax.linalg.eigh(a, lower=_letter(op, "uplo") == "L", symmetrize_input=False), _succeeded(a)


def _gesdd(op: Operation, a: Any) -> Any:
    u, s, vh = lax.linalg.svd(a, full_matrices=_letter(op, "mode") == "A")
    return a, s, u, vh, _succeeded(a)


def _geqrf(op: Operation, a: Any) -> Any:
    reflections, scales = jnp.linalg.qr(a, "raw")
    return reflections.mT, scales


# fmt: off
_ROUTINES: dict[str, Callable[..., Any]] = {
    "trsm": _trsm, "potrf": _potrf, "getrf": _getrf, "syevd": _syevd, "heevd": _syevd, "gesdd": _gesdd, "geqrf": _geqrf,
    **dict.fromkeys(("orgqr", "ungqr"), lambda op, a, scales: lax.linalg.householder_product(a, scales)),
}
# fmt: on
OPERATIONS = {f"lapack_{kind}{name}_ffi": routine for name, routine in _ROUTINES.items() for kind in "sdcz"}
