"""Finding the source of a function or a class, and what it refers to."""

import ast
import copy
import dis
import linecache
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any


class Unwritable(Exception):
    """An object has no text that would make it again."""


def definition(function: FunctionType) -> ast.FunctionDef:
    """A copy of the function's `def`, without annotations. A lambda becomes one."""
    code = function.__code__
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
    except SyntaxError:
        tree = ast.parse("")
    found = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda) and _holds(node, code)]
    if not found:
        raise Unwritable(f"the source of {function.__qualname__} is not available")
    # Lambdas nest, and the walk goes from the outside in.
    node = copy.deepcopy(found[-1])
    if isinstance(node, ast.Lambda):
        made = ast.parse("def function(): pass").body[0]
        assert isinstance(made, ast.FunctionDef)
        made.args, made.body = node.args, [ast.Return(node.body)]
        node = made
    drop_annotations(node)
    return node


def drop_annotations(tree: ast.AST) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None


def referents(function: FunctionType) -> dict[str, Any]:
    """The globals and the enclosing functions' variables that it reads, by name."""
    found = {name: function.__globals__[name] for name in _globals(function.__code__) if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    return {name: value for name, value in found.items() if name.isidentifier() and name != "__class__"}


def names_in(*trees: ast.AST) -> list[str]:
    return list(dict.fromkeys(node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)))


def attributes_of(name: str, tree: ast.AST) -> set[str]:
    return {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == name
    }


def flatten(tree: ast.AST, name: str, attribute: str) -> str:
    """In place, turn each `name.attribute` into one identifier, which is returned."""

    class Flattener(ast.NodeTransformer):
        def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
            is_it = isinstance(node.value, ast.Name) and (node.value.id, node.attr) == (name, attribute)
            return ast.Name(joined) if is_it and isinstance(node.ctx, ast.Load) else self.generic_visit(node)

    joined = f"{name}_{attribute}"
    Flattener().visit(tree)
    return joined


def rename(tree: ast.AST, names: Mapping[str, str]) -> None:
    """In place. Parameters of inner functions are renamed too, so that shadowing stays as it was."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = names.get(node.arg, node.arg)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [names.get(name, name) for name in node.names]


def _globals(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals(constant)


def _holds(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
        return node.name == code.co_name and first == code.co_firstlineno
    if code.co_name != "<lambda>" or node.lineno != code.co_firstlineno:
        return False
    # A line may have several. Instructions that stand for no text have an empty span.
    body = node.body
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if c is not None and (a, c) != (b, d)]
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    inside = [start <= begins and ends <= end for begins, ends in spans]
    return all(inside) or (start, end) in spans
