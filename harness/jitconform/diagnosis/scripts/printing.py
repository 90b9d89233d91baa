"""A program as a Python function: in a framework's own calls, or in those of `xp`."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from jitconform.diagnosis.scripts.literals import number
from jitconform.diagnosis.scripts.writer import Code, Writer
from jitconform.model import dtypes
from jitconform.model.dtypes import Array
from jitconform.ops.op import Op
from jitconform.program.program import Form, Program, Step, Var

_INLINED = 48
"""The length of the longest expression that is inlined where it is used, instead of getting a line of its own."""


@dataclass
class Printer:
    writer: Writer
    framework: str | None
    """The framework whose calls are written, or None for a portable function, which calls `xp`."""
    unknown_shapes: bool = False
    _texts: dict[Var, str] = field(default_factory=dict)

    def function(self, program: Program, name: str, parameters: Sequence[str]) -> str:
        self._texts |= zip(program.inputs, parameters, strict=True)
        signature = ", ".join(parameters if self.framework else ["xp", *parameters])
        return block(f"def {name}({signature})", self._lines(program, bare=len(program.outputs) == 1))

    def _lines(self, program: Program, *, bare: bool = False) -> list[str]:
        # A value that a body captures from outside counts twice, or it would be inlined into the loop.
        uses = Counter([*program.uses, *(var for step in program.steps for body in step.bodies for var in body.uses)])
        lines: list[str] = []
        for step in program.steps:
            text, last = self._expression(step, lines), step.results == program.outputs and step is program.steps[-1]
            if not step.several and uses[step.results[0]] == 1 and (len(text) <= _INLINED or last):
                self._texts[step.results[0]] = text
            else:
                names = self._named(step.results, "c" if step.op is Form.CONSTANT else "y")
                lines.append(f"{f'[{names}]' if step.several else names} = {text}")
        outputs = self._listed(program.outputs)
        return [*lines, f"return {outputs if bare else f'[{outputs}]'}"]

    def _expression(self, step: Step, lines: list[str]) -> str:
        dialect, count = self.writer.dialect if self.framework else None, len(step.results)
        if step.op is Form.CONSTANT:
            return self._constant(step.options["value"])
        if step.op is Form.SCAN:
            name, body = self.writer.fresh("step"), step.bodies[0]
            carried, scanned = self._named(body.inputs[:count], "y"), self._named(body.inputs[count:], "y")
            lines.append(
                block(f"def {name}(carry, row)", [f"[{carried}], [{scanned}] = carry, row", *self._lines(body)])
            )
            template = dialect.scan if dialect else "xp.scan({step}, [{init}], [{xs}])"
            init, xs = self._listed(step.operands[:count]), self._listed(step.operands[count:])
            return template.format(step=name, init=init, xs=xs)
        if step.op is Form.WHILE:
            names = {key: self.writer.fresh(key) for key in ("condition", "step")}
            for name, body in zip(names.values(), step.bodies, strict=True):
                unpacking = f"[{self._named(body.inputs, 'y')}] = carry"
                lines.append(block(f"def {name}(carry)", [unpacking, *self._lines(body, bare=body is step.bodies[0])]))
            template = dialect.while_loop if dialect else "xp.while_loop({condition}, {step}, [{init}])"
            return template.format(init=self._listed(step.operands), **names)
        if step.op is Form.COND:
            names = {key: self.writer.fresh(key) for key in ("if_true", "if_false")}
            for name, body in zip(names.values(), step.bodies, strict=True):
                lines.append(block(f"def {name}({self._named(body.inputs, 'y')})", self._lines(body)))
            template = dialect.cond if dialect else "xp.cond({condition}, {if_true}, {if_false}, {operands})"
            condition, operands = self._texts[step.operands[0]], self._listed(step.operands[1:])
            return template.format(condition=condition, operands=operands, **names)
        return self._call(step, lines)

    def _constant(self, value: Array) -> str:
        if self.framework:
            return self.writer.dialect.tensor.format(array=self.writer.literals.array(value))
        if not value.ndim and value == value and not dtypes.is_64_bit(value.dtype):
            return f"xp.asarray({number(value[()])}, xp.{value.dtype.name})"
        return f"xp.asarray({self.writer.literals.array(value)})"

    def _call(self, step: Step, lines: list[str]) -> str:
        op, writer = step.op, self.writer
        assert isinstance(op, Op)
        operands = [Code(self._texts[var]) for var in step.operands]

        def plainly(function: str, *first: Code, **options: Any) -> str:
            return str(
                op.apply(lambda *xs, **kw: f"{function}({writer.arguments([*first, *xs], kw)})", operands, options)
            )

        if self.framework is None:
            defaults = {name: parameter.default for name, parameter in op.signature.parameters.items()}
            return plainly(f"xp.{op.name}", **{k: v for k, v in step.options.items() if v is not defaults.get(k)})
        call, alias = getattr(op, self.framework), writer.dialect.alias
        if isinstance(call, str):
            return plainly(f"{alias}.{call}", **step.options)
        shapes = [(None,) * len(var.shape) if self.unknown_shapes else var.shape for var in step.operands]
        before: list[str] = []

        def unpacked(text: str) -> list[str]:
            """Emit a line that unpacks the framework's return value, and return a name for each of the op's results."""
            names = [writer.fresh("part") for _ in step.results]
            before.append(f"{', '.join(names)} = {text}")
            return names

        module = _StandIn(writer, alias, unpacked)
        stand_ins = [module._then(text) for text in operands]
        for stand_in, shape, var in zip(stand_ins, shapes, step.operands, strict=True):
            # JAX uses NumPy's dtypes, and its calls build constants with them, so its stand-ins get the real dtype.
            vars(stand_in).update(shape=shape, ndim=len(shape), **{"dtype": var.dtype} if alias == "jax" else {})
        try:
            text = writer.write(_as_code(op.apply(lambda *xs, **kw: call(module, *xs, **kw), stand_ins, step.options)))
        except Exception:
            # The call needs more of its operands than stand-ins offer, so the script goes through the catalogue.
            return plainly(f"{writer.catalogued(op)}.{self.framework}", Code(alias), **step.options)
        lines += before
        return text

    def _named(self, variables: Sequence[Var], stem: str) -> str:
        self._texts |= {var: self.writer.fresh(stem) for var in variables}
        return self._listed(variables)

    def _listed(self, variables: Sequence[Var]) -> str:
        return ", ".join(self._texts[var] for var in variables)


def block(heading: str, lines: Sequence[str]) -> str:
    return f"{heading}:\n" + textwrap.indent("\n".join(lines), "    ")


def _operator(template: str) -> Callable[..., "_StandIn"]:
    return lambda self, *others: self._then(template.format(self._text, *(self._written(x) for x in others)))


class _StandIn:
    """A proxy for a framework's module or one of its arrays, which records what is done to it as source text."""

    def __init__(self, writer: Writer, text: str, unpacked: Callable[[str], list[str]]) -> None:
        self._writer, self._text, self._unpacked = writer, text, unpacked

    def __getattr__(self, name: str) -> "_StandIn":
        if name.startswith("_"):
            raise AttributeError(name)
        return self._then(f"{self._text}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> "_StandIn":
        return self._then(f"{self._text}({self._writer.arguments(_as_code(args), _as_code(kwargs))})")

    def __getitem__(self, key: Any) -> "_StandIn":
        def part(each: Any) -> str:
            if not isinstance(each, slice):
                return self._written(each)
            ends = ("" if end is None else self._written(end) for end in (each.start, each.stop, each.step))
            return ":".join(ends).removesuffix(":")

        return self._then(f"{self._text}[{', '.join(map(part, key if isinstance(key, tuple) else [key])) or '()'}]")

    def __iter__(self) -> Iterator["_StandIn"]:
        if not self._text.endswith(")"):
            self._refuse()
        return map(self._then, self._unpacked(self._text))

    def __len__(self) -> int:
        return int(vars(self).get("shape", [None])[0])

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a stand-in has no value")

    __bool__ = __array__ = __index__ = __eq__ = __str__ = __format__ = _refuse
    __add__, __sub__, __mul__, __neg__ = map(_operator, ("({} + {})", "({} - {})", "({} * {})", "(-{})"))
    __matmul__, __floordiv__, __rfloordiv__ = map(_operator, ("({} @ {})", "({} // {})", "({1} // {0})"))

    def _then(self, text: str) -> "_StandIn":
        return _StandIn(self._writer, text, self._unpacked)

    def _written(self, value: Any) -> str:
        return self._writer.write(_as_code(value))


def _as_code(value: Any) -> Any:
    if isinstance(value, _StandIn):
        return Code(value._text)
    if type(value) in (list, tuple):
        return type(value)(map(_as_code, value))
    if isinstance(value, dict):
        return {key: _as_code(item) for key, item in value.items()}
    if getattr(value, "__closure__", None):
        raise TypeError("a closure may hold stand-ins")
    return value
