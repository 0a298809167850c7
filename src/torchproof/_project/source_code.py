"""Reads one Python file's imports, and the names that it reads from them, off its syntax tree."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_SCOPES = (*_FUNCTIONS, ast.ClassDef)
_EXITS = (ast.Return, ast.Raise, ast.Continue)

# A condition that asks what is installed, or on what. A flag in capitals usually holds the answer.
_ASKS = re.compile(
    r"(?i:version|hasattr|getattr|avail|find_spec|platform|installed|support|legacy|at_?least"
    r"|(\b|_)(has_|ver\b|v\d|[gl][et]_?\d|is_(torch|tf|np|numpy|py|win|mac|new|old)))"
    r"|os\.name|\bdir\(|(?<![.'\"\w])[A-Z_][A-Z_\d]{2,}\b(?!\.| [=!]= '[A-Za-z])"
)
_FORGIVES = re.compile(r"\b(Import|ModuleNotFound|Attribute)Error\b|\b(Base)?Exception\b")
_SKIPS = re.compile(r"skip|xfail|require", re.IGNORECASE)


@dataclass
class Statement:
    """One module that an `import` names, with the first line of each dotted name needed of it."""

    module: str
    line: int
    level: int = 0  # the dots of a relative import
    optional: bool = False
    lazy: bool = False
    names: dict[str, int] = field(default_factory=dict)
    at_once: set[str] = field(default_factory=set)  # those that no call or condition precedes


@dataclass(frozen=True)
class _Place:
    bound: dict[str, tuple[Statement, str]]  # a variable's import, and the dotted name that it is
    guarded: bool = False  # the code is ready for a name to be absent
    conditional: bool = False
    lazy: bool = False


class SourceCode:
    """The imports of one file, and the dotted names that it adds to other modules."""

    def __init__(self, tree: ast.Module) -> None:
        self.patched: set[str] = set()
        self.is_script = any(isinstance(node, ast.If) and _is_main(node) for node in tree.body)
        self._statements: dict[ast.AST, Statement] = {}
        self._annotations_run = not any(
            isinstance(node, ast.ImportFrom)
            and node.module == "__future__"
            and any(alias.name == "annotations" for alias in node.names)
            for node in tree.body
        )
        self._read_all(tree.body, self._enter(tree.body, _Place({})))
        self.statements = sorted(self._statements.values(), key=lambda found: found.line)

    def _enter(self, body: Iterable[ast.AST], outer: _Place) -> _Place:
        """Binds a scope's imports. A variable that has another meaning there is not followed."""
        imported: defaultdict[str, list[tuple[Statement, str]]] = defaultdict(list)
        other: set[str] = set()
        for node in _within(body):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for variable, statement, meaning in self._bind(node):
                    imported[variable].append((statement, meaning))
            else:
                other.update(_variables(node))
        other.update(name for name, found in imported.items() if len({m for _, m in found}) > 1)
        bound = outer.bound | {name: found[0] for name, found in imported.items()}
        return replace(outer, bound={name: bound[name] for name in bound.keys() - other})

    def _bind(self, node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Statement, str]]:
        for alias in node.names:
            if isinstance(node, ast.Import):
                statement = self._statements[alias] = Statement(alias.name, node.lineno)
                meaning = alias.name if alias.asname else alias.name.partition(".")[0]
                yield alias.asname or meaning, statement, meaning
                continue
            statement = Statement(node.module or "", node.lineno, node.level)
            statement = self._statements.setdefault(node, statement)
            if alias.name != "*":
                meaning = f"{'.' * node.level}{statement.module}.{alias.name}"
                statement.names[meaning] = node.lineno
                statement.at_once.add(meaning)
                yield alias.asname or alias.name, statement, meaning

    def _read_all(self, nodes: Iterable[ast.AST | None], place: _Place) -> None:
        for node in filter(None, nodes):
            self._read(node, place)
            if _leaves_unless_present(node):
                place = replace(place, guarded=True)

    def _read(self, node: ast.AST, place: _Place) -> None:
        if statement := self._statements.get(node):
            statement.optional = place.guarded or place.conditional
            statement.lazy = place.lazy
        if isinstance(node, _SCOPES):
            self._read_scope(node, place)
        elif isinstance(node, ast.Attribute) and (found := _dotted(node, place)):
            self._note_use(node, *found, place)
        elif isinstance(node, ast.AnnAssign) and (place.lazy or not self._annotations_run):
            self._read_all([node.target, node.value], place)
        else:
            self._note_patch(node, place)
            inner = _inside(node, place)
            for name, value in ast.iter_fields(node):
                children = value if isinstance(value, list) else [value]
                nodes = (child for child in children if isinstance(child, ast.AST))
                self._read_all(nodes, place if name == "finalbody" else inner)

    def _note_use(self, node: ast.Attribute, source: Statement, name: str, place: _Place) -> None:
        if not isinstance(node.ctx, ast.Load):
            self.patched.add(name)
        elif not place.guarded:
            source.names.setdefault(name, node.lineno)
            if not (place.lazy or place.conditional):
                source.at_once.add(name)

    def _read_scope(
        self,
        node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef,
        place: _Place,
    ) -> None:
        decorators = [] if isinstance(node, ast.Lambda) else node.decorator_list
        self._read_all(decorators, place)
        if any(_SKIPS.search(ast.unparse(decorator)) for decorator in decorators):
            place = replace(place, guarded=True)
        body: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else [*node.body]
        if isinstance(node, ast.ClassDef):
            self._read_all([*node.bases, *node.keywords], place)
            return self._read_all(body, self._enter(body, place))
        parameters = [found for found in ast.walk(node.args) if isinstance(found, ast.arg)]
        self._read_all([*node.args.defaults, *node.args.kw_defaults], place)
        if self._annotations_run:
            returned = getattr(node, "returns", None)
            self._read_all([*(found.annotation for found in parameters), returned], place)
        return self._read_all(body, self._enter([*parameters, *body], replace(place, lazy=True)))

    def _note_patch(self, node: ast.AST, place: _Place) -> None:
        match node:
            case ast.Call(ast.Name("setattr"), [owner, ast.Constant(str(name)), _]):
                if found := _dotted(owner, place):
                    self.patched.add(f"{found[1]}.{name}")
            case ast.Subscript(ast.Attribute(_, "modules"), ast.Constant(str(name)), ast.Store()):
                self.patched.add(name)


def _within(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes of one scope, in the file's order."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            yield from _within(ast.iter_child_nodes(node))


def _variables(node: ast.AST) -> list[str]:
    """What a node binds, other than by an import."""
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    if isinstance(node, ast.arg):
        return [node.arg]
    name = None if isinstance(node, ast.alias) else getattr(node, "name", None)
    return [name] if isinstance(name, str) else []


def _dotted(node: ast.AST, place: _Place) -> tuple[Statement, str] | None:
    if isinstance(node, ast.Attribute) and (found := _dotted(node.value, place)):
        return found[0], f"{found[1]}.{node.attr}"
    return place.bound.get(node.id) if isinstance(node, ast.Name) else None


def _inside(node: ast.AST, place: _Place) -> _Place:
    guarded = conditional = False
    if isinstance(node, ast.If | ast.IfExp | ast.While):
        if not _is_main(node):
            guarded, conditional = bool(_ASKS.search(ast.unparse(node.test))), True
    elif isinstance(node, ast.BoolOp):
        guarded = bool(_ASKS.search(ast.unparse(node.values[0])))
    elif isinstance(node, ast.With):
        guarded = any(_FORGIVES.search(ast.unparse(item)) for item in node.items)
    elif isinstance(node, ast.Match):
        conditional = True
    elif isinstance(node, ast.Try):
        caught = [handler.type for handler in node.handlers]
        guarded = any(not kind or _FORGIVES.search(ast.unparse(kind)) for kind in caught)
    if not (guarded or conditional):
        return place
    return replace(place, guarded=guarded or place.guarded, conditional=True)


def _is_main(node: ast.If | ast.IfExp | ast.While) -> bool:
    return "'__main__'" in ast.unparse(node.test)


def _leaves_unless_present(node: ast.AST) -> bool:
    """Whether what follows runs only after a question about the environment."""
    if isinstance(node, ast.If) and isinstance(node.body[-1], _EXITS):
        return bool(_ASKS.search(ast.unparse(node.test)))
    call = node.value if isinstance(node, ast.Expr | ast.Assign) else None
    return isinstance(call, ast.Call) and ast.unparse(call.func).endswith("importorskip")
