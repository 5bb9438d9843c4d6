"""The strings of a Python file. It is parsed, and never imported."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterator

from tracegrad_pipeline.model.change import Slot, Text, joined
from tracegrad_pipeline.sources.strings import Document

_LANGCHAINS_TEMPLATES = ("from_messages", "from_template", "PromptTemplate", "ChatPromptTemplate")
_LANGCHAINS_SYNTAXES = {"jinja2": "jinja", "mustache": "mustache"}

Hints = defaultdict[ast.AST | str, set[str]]
"""By the node that builds a string, and by the name of a variable that holds one."""


def _slot(node: ast.expr) -> Slot:
    return Slot(name=f"{{{ast.unparse(node)}}}")


def _formatted(node: ast.FormattedValue) -> Slot:
    conversion = f"!{chr(node.conversion)}" if node.conversion >= 0 else ""
    spec = f":{Text(pieces=tuple(_pieces(node.format_spec) or ()))}" if node.format_spec else ""
    return Slot(name=f"{{{ast.unparse(node.value)}{conversion}{spec}}}")


def _terms(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        yield from _terms(node.left)
        yield from _terms(node.right)
    else:
        yield node


def _pieces(node: ast.AST) -> list[str | Slot] | None:
    """The text that an expression builds: a string, an f-string, a sum of such, or a join of a list of them."""
    match node:
        case ast.Constant(value=str(text)):
            return [text]
        case ast.JoinedStr(values=values):
            return [
                piece
                for value in values
                for piece in ([_formatted(value)] if isinstance(value, ast.FormattedValue) else _pieces(value) or [])
            ]
        case ast.BinOp(op=ast.Add()):
            terms = [(term, _pieces(term)) for term in _terms(node)]
            # A term with strings of its own, such as "...".format(x), must stay open to edits.
            if any(pieces for _, pieces in terms) and all(pieces or not _has_prose(term) for term, pieces in terms):
                return [piece for term, pieces in terms for piece in pieces or [_slot(term)]]
        case ast.Call(
            func=ast.Attribute(value=ast.Constant(value=str(separator)), attr="join"),
            args=[ast.List(elts=items) | ast.Tuple(elts=items)],
        ) if items and all(map(_pieces, items)):
            return [piece for item in items for piece in [separator, *(_pieces(item) or [])]][1:]
    return None


def _has_prose(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Constant) and " " in str(each.value).strip() for each in ast.walk(node))


def _name(node: ast.AST) -> str | None:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            called = (each.func if isinstance(each, ast.Call) else each for each in node.decorator_list)
            return "@".join([node.name, *map(ast.unparse, called)])
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=target, attr="append" | "extend" | "insert"))):
            return ast.unparse(target)
        case ast.Expr(value=ast.Constant()):
            return "__doc__"
        case ast.keyword(arg=argument):
            return argument
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target) | ast.AugAssign(target=target):
            return ast.unparse(target)
    return None


def _called(node: ast.Call) -> str:
    return node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", "")


def _reads(call: ast.Call) -> tuple[str, list[ast.expr]]:
    """What a call does to strings, and to which."""
    name, arguments = _called(call), [*call.args, *(each.value for each in call.keywords)]
    if name in ("format", "format_map") and isinstance(call.func, ast.Attribute):
        return "format", [call.func.value]
    if name in _LANGCHAINS_TEMPLATES:
        named = (getattr(each.value, "value", "") for each in call.keywords if each.arg == "template_format")
        return _LANGCHAINS_SYNTAXES.get(str(next(named, "")), "format"), arguments
    return name, arguments if name in ("dedent", "cleandoc") else []


def _hints(module: ast.Module) -> Hints:
    hints: Hints = defaultdict(set)
    for hint, nodes in (_reads(each) for each in ast.walk(module) if isinstance(each, ast.Call)):
        for node in nodes:
            hints[node.id if isinstance(node, ast.Name) else node].add(hint)
            if isinstance(node, ast.List | ast.Tuple):
                nodes.extend(node.elts)
            # Any other call may do anything with its arguments, as SystemMessage takes them literally.
            elif isinstance(node, ast.Call) and _called(node) in ("dedent", "cleandoc", "strip", "lstrip", "rstrip"):
                nodes.extend(node.args if _reads(node)[1] else [getattr(node.func, "value", node.func)])
    return hints


def _walk(node: ast.AST, document: Document, hints: Hints, place: str, holder: ast.expr | None, line: int) -> None:
    line = node.lineno if isinstance(node, ast.expr | ast.stmt) else line
    # A string is held by the whole value that is assigned, returned or passed by keyword.
    holder = (holder or node) if isinstance(node, ast.expr) else None
    if holder and (pieces := _pieces(node)) is not None:
        shown = hints.get(node, set()) | hints.get(place.rpartition("/")[2], set())
        text = Text(pieces=joined(tuple(pieces)), line=line, hints=tuple(sorted(shown)))
        around = [type(each).__name__ for each in ast.walk(holder) if isinstance(each, ast.BinOp | ast.IfExp)]
        document.add(text, place, around)
        document.shape.append(("string", line))
        return
    document.shape.append((type(node).__name__, line))
    place = f"{place}/{name}" if (name := _name(node)) else place
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                _walk(child, document, hints, place, holder, line)
            else:
                document.shape.append((f"{field}={child!r}", line))
        document.shape.append((field, line))


def read(source: str) -> Document:
    """Raises ValueError, which names the line."""
    document = Document()
    try:
        with warnings.catch_warnings(action="ignore"):  # An odd escape in someone's prompt is not ours to warn of.
            module = ast.parse(source)
            if ast.get_docstring(module) is not None and "__doc__" not in source:
                del module.body[0]  # Unlike a function's, it describes no tool.
            _walk(module, document, _hints(module), "", None, 1)
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno}: {error.msg}") from error
    return document
