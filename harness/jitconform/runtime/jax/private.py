"""The private JAX API that `set_error_if` needs. tests/runtime fails when any of it moves."""

import traceback
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NoReturn, Protocol

import jax
from jax._src import core, custom_batching, dtypes
from jax._src.export import _export
from jax._src.interpreters import batching, mlir, pxla
from jax._src.state import discharge
from jax._src.state.types import WriteEffect
from jax.extend.core import jaxpr_as_fun, mapped_aval, primitives

# The kind of the refs that hold an error code. Before JAX 0.12.2 a kind can be any value. From then on it must be a
# RefKind, and an instance of this subclass is unequal to the kind of any user's ref.
LATE_BOUND = type("LateBound", (core.RefKind,), {})(grad=False) if hasattr(core, "RefKind") else "jitconform"


IN_A_SEALED_BODY = (
    "set_error_if cannot be used inside a Pallas kernel or a lax.composite, nor before JAX 0.12 inside a custom_vmap "
    "function. Return the predicate from that function and check it outside."
)


class ArrayHolder(Protocol):
    """The object in which a late-bound ref keeps its array between calls."""

    array: Any


class _LateBoundBuffer:
    """A stand-in for a ref's array, which JAX expects at `ref._refs._buf`. It forwards to the current holder."""

    def __init__(self, lookup: Callable[[], ArrayHolder]) -> None:
        self._lookup = lookup
        self._buf = self

    @property
    def array(self) -> Any:
        return self._lookup().array

    def __getattr__(self, name: str) -> Any:
        return getattr(self.array, name)

    def _replace_with(self, array: Any) -> None:
        self._lookup().array = array


class LateBoundRef(jax.Ref):  # type: ignore[misc]
    """A scalar ref whose array is looked up at each call, and follows the computation to any device.

    An ordinary ref is fixed to one array and one device when a function that closes over it is traced. The public
    workaround, a `jax.make_user_context` per thread, compiles once for every thread. It also cannot reach a thread
    whose first act is to call a function that is already compiled.
    """

    committed = _committed = False

    def __init__(self, dtype: Any, lookup: Callable[[], ArrayHolder]) -> None:
        scalar = core.ShapedArray((), dtype)
        super().__init__(jax.ref.AbstractRef(scalar, kind=LATE_BOUND), _LateBoundBuffer(lookup))

    def __repr__(self) -> str:
        return "LateBoundRef()"

    @property
    def sharding(self) -> Any:
        # Every lowering reads this property. An export would fail later without saying why, so refuse it here.
        if any(frame.f_globals is vars(_export) for frame, _ in traceback.walk_stack(None)):
            raise NotImplementedError(
                "A function that calls set_error_if cannot be exported: its errors belong to this process."
            )
        # The last call may have left the array on a mesh, but only an array on one device can be uncommitted.
        return jax.NamedSharding(jax.sharding.Mesh(jax.local_devices()[:1], "device"), jax.P())


def _pass_a_copy(refs: Any, shardings: Any, layouts: Any, copy_semantics: Any) -> Any:
    """Pass a compiled call a copy of each ref's array, since a call donates that array even if it then fails."""
    with jax.transfer_guard("allow"), jax.core.eval_context():
        copies = [jax.device_put(ref._refs.array, ref._refs.sharding, may_alias=False) for ref in refs]
        return pxla.shard_args(shardings, layouts, copy_semantics, copies)


def _refuse_as_constant(*args: Any) -> NoReturn:
    """Refuse the ref as a constant.

    JAX passes a ref as an argument, except inside a body that it compiles separately.
    """
    raise NotImplementedError(IN_A_SEALED_BODY)


mlir.register_constant_handler(LateBoundRef, _refuse_as_constant)
pxla.shard_arg_handlers[LateBoundRef] = _pass_a_copy
core.pytype_aval_mappings[LateBoundRef] = core.pytype_aval_mappings[jax.Ref]
if hasattr(dtypes, "register_canonicalize_value_handler"):
    dtypes.register_canonicalize_value_handler(LateBoundRef, None)
else:  # JAX 0.9
    dtypes.canonicalize_value_handlers[LateBoundRef] = lambda ref: ref


def local_ref(code: Any) -> Any:
    """Make a ref of the late-bound kind inside a trace. In JAX 0.9 the public `new_ref` takes no kind."""
    return core.new_ref(code, kind=LATE_BOUND)


def is_late_bound(aval: Any) -> bool:
    return isinstance(aval, jax.ref.AbstractRef) and aval.kind == LATE_BOUND


def define_ref_update(primitive: Any, update: Callable[[Any, Any], Any]) -> None:
    """Make `primitive(ref, value)`, which has no results, compile to `ref[...] = update(ref[...], value)`."""

    def rule(*args: Any) -> Any:
        *_, stored, value = args  # What comes before these differs between versions.
        return (update(stored, value), None), []

    primitive.def_effectful_abstract_eval(lambda ref, value: ([], {WriteEffect(0)}))
    discharge.register_discharge_rule(primitive)(rule)


def _run_without_refs(
    function: Callable[..., Any], refs: Sequence[Any], contents: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """Run a function of refs on plain values. Return its results and the final contents of the refs."""
    stateful = jax.make_jaxpr(function)(*refs)
    # In JAX 0.9 the function that takes a closed jaxpr is called `discharge_state2`.
    outputs = jaxpr_as_fun(getattr(discharge, "discharge_state2", discharge.discharge_state)(stateful))(*contents)
    results = len(outputs) - len(refs)
    return outputs[:results], outputs[results:]


def run_batched(
    function: Callable[..., Any], axis: Any, args: Sequence[Any], dims: Sequence[int | None]
) -> tuple[list[Any], list[int | None]]:
    """Map `function` as `vmap` does, from inside a batching rule. Return the results and their batch axes.

    A result stays unbatched where it can, and its axis is then None.
    """
    elements = [
        # `update` copies the aval, because JAX refuses two ref arguments that share one aval object.
        jax.typeof(arg).update() if dim is None else mapped_aval(axis.size, dim, jax.typeof(arg))
        for arg, dim in zip(args, dims, strict=True)
    ]
    with core.extend_axis_env_nd([(axis.name, axis.size)]):
        single = jax.make_jaxpr(function)(*elements)
    batched, result_dims = batching.batch_jaxpr2(single, axis, tuple(dims))
    return jaxpr_as_fun(batched)(*args), list(result_dims)


def allow_late_bound_refs_in_custom_jvp() -> None:
    """Discharge a `custom_jvp` call that uses a late-bound ref with the rule of `custom_vjp`, which suits both."""
    vjp_rule = discharge._discharge_rules[primitives.custom_vjp_call_p]
    unused = dict.fromkeys(["fwd_jaxpr_thunk", "bwd", "out_trees", "symbolic_zeros", "num_consts"])

    def rule(*args: Any, call_jaxpr: Any, **params: Any) -> Any:
        if not any(map(is_late_bound, call_jaxpr.in_avals)):
            raise NotImplementedError("No state discharge rule implemented for primitive: custom_jvp_call")
        contents, results = vjp_rule(*args, call_jaxpr=call_jaxpr, **unused)
        # `custom_root` passes the ref several times. All copies start with the same code and NO_ERROR is zero, so their
        # maximum keeps an error.
        copies = [at for at, aval in enumerate(call_jaxpr.in_avals) if is_late_bound(aval) and contents[at] is not None]
        merged = reduce(jax.lax.max, [contents[at] for at in copies]) if copies else None
        return [merged if at in copies else value for at, value in enumerate(contents)], results

    discharge._discharge_rules.setdefault(primitives.custom_jvp_call_p, rule)


def calls_that_take_no_ref() -> list[Any]:
    """Return the primitive of `custom_vmap`, if this JAX cannot compile a ref inside it."""
    return [each for each in [custom_batching.custom_vmap_p] if each not in discharge._discharge_rules]


def rewrite_loops_that_write_in_their_condition(rewritten: Callable[..., Any]) -> None:
    """Compile `rewritten` in place of a `while_p` whose condition uses a late-bound ref.

    Before 0.12, JAX drops what the last evaluation of a condition writes.
    """
    if rules := getattr(discharge, "_partial_discharge_rules", None):
        # JAX 0.10 passes the first three arguments where later versions pass one context.
        def rule(*args: Any, **params: Any) -> Any:
            return _discharge_loop(partial(jax_rule, *args[:3]), rewritten, args[0], args[1], args[3:], params)
    else:
        rules = discharge._discharge_rules

        def rule(*args: Any, **params: Any) -> Any:
            chosen, avals = args[0].should_discharge, args[0].in_avals
            return _discharge_loop(partial(jax_rule, args[0]), rewritten, chosen, avals, args[1:], params)

    jax_rule, rules[primitives.while_p] = rules[primitives.while_p], rule


def _discharge_loop(
    jax_rule: Callable[..., Any],
    rewritten: Callable[..., Any],
    chosen: Sequence[bool],
    avals: Sequence[Any],
    args: Sequence[Any],
    params: dict[str, Any],
) -> Any:
    shared = [i for i, aval in enumerate(avals) if chosen[i] and is_late_bound(aval)]
    if not shared or shared[0] >= params["cond_nconsts"]:
        return jax_rule(*args, **params)
    # The condition and the body each receive the late-bound ref; they must go on sharing one.
    distinct = [i for i in range(len(args)) if chosen[i] and i not in shared[1:]]

    def run(*refs: Any) -> Any:
        ref_at = dict(zip(distinct, refs, strict=True))
        ref_at |= dict.fromkeys(shared, ref_at[shared[0]])
        return rewritten(*(ref_at.get(i, arg) for i, arg in enumerate(args)), **params)

    results, contents = _run_without_refs(run, [avals[i] for i in distinct], [args[i] for i in distinct])
    updated = dict(zip(distinct, contents, strict=True))
    return [updated.get(i) for i in range(len(args))], results
