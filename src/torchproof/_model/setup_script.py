"""What a setup.py says, as far as that can be read without running it."""

import ast
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import Struct


class SetupScript(Struct, frozen=True):
    arguments: dict[str, Any] = {}  # of `setup()`, where the text settles them
    computed: frozenset[str] = frozenset()  # its other arguments
    whole: bool = False  # there is one call, and it has no arguments but those
    imports: frozenset[str] = frozenset()  # top-level modules
    certain_imports: frozenset[str] = frozenset()  # outside any function, `if` or `try`

    def settles(self, argument: str) -> bool:
        return self.whole and argument not in self.computed


class _ComputedError(Exception):
    pass


def read_setup_script(text: str) -> SetupScript:
    """Says nothing of a file that can't be parsed."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of an old file's escapes
            module = ast.parse(text)
        return _read(module)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return SetupScript()


def _read(module: ast.Module) -> SetupScript:
    nodes = list(ast.walk(module))
    calls = [
        node
        for node in nodes
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "setup"
    ]
    constants = _constants(module, nodes)
    arguments, computed = {}, set()
    for keyword in calls[0].keywords if calls else ():
        try:
            arguments[keyword.arg or "**"] = _value(keyword.value, constants)
        except (_ComputedError, TypeError):
            computed.add(keyword.arg or "**")
    if isinstance(spread := arguments.pop("**", {}), dict):
        arguments |= spread
    # pbr takes the requirements from files of its own choosing.
    whole = len(calls) == 1 and "**" not in computed and "pbr" not in arguments
    imports, certain = frozenset(_modules(nodes)), frozenset(_modules(list(module.body)))
    return SetupScript(arguments, frozenset(computed), whole, imports, certain)


def _modules(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _constants(module: ast.Module, nodes: list[ast.AST]) -> dict[str, ast.expr]:
    """The names that are assigned once, at the top level, and that nothing could change."""
    writes: Counter[str] = Counter()
    for node in nodes:
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
                writes[name] += 1
            case (
                ast.Attribute(value=owner) | ast.Subscript(value=owner, ctx=ast.Store() | ast.Del())
            ):
                writes.update(_names([owner]))  # as in `needs.append(...)`
            case ast.Call(args=given):
                writes.update(each.id for each in given if isinstance(each, ast.Name))
    assigned: dict[str, ast.expr] = {}
    for statement in module.body:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ):
                assigned[name] = value
    stores = Counter(
        n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    )
    return {
        name: value
        for name, value in assigned.items()
        if (stores if isinstance(value, ast.Constant) else writes)[name] == 1
    }


def _names(nodes: list[ast.expr]) -> list[str]:
    return [name.id for node in nodes for name in ast.walk(node) if isinstance(name, ast.Name)]


def _value(node: ast.expr | None, constants: dict[str, ast.expr]) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Name(id=name) if name in constants:
            return _value(constants[name], constants)
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [_value(item, constants) for item in items]
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return {_value(key, constants): _value(value, constants) for key, value in pairs}
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=given) if all(
            k.arg for k in given
        ):
            return {keyword.arg: _value(keyword.value, constants) for keyword in given}
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _value(left, constants) + _value(right, constants)
    raise _ComputedError
