"""Which of a Python file's named strings its code always puts together."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence

from tracegrad_pipeline.model.change import Text


def _terms(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            yield name
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            yield from (*_terms(left), *_terms(right))
        case ast.FormattedValue(value=value):
            yield from _terms(value)
        case (
            ast.JoinedStr(values=parts)
            | ast.Call(func=ast.Attribute(attr="join"), args=[ast.List(elts=parts) | ast.Tuple(elts=parts)])
        ):
            yield from (name for part in parts for name in _terms(part))


def _sums(node: ast.AST) -> Iterator[list[str]]:
    if terms := list(_terms(node)):
        yield terms
    else:
        yield from (each for child in ast.iter_child_nodes(node) for each in _sums(child))


def sums(source: str, strings: Sequence[Text]) -> list[list[Text]]:
    """Only names that are given one string, once, are followed."""
    tree, named = ast.parse(source), {}
    stored = Counter(
        each.id for each in ast.walk(tree) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
    )
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                inside = [text for text in strings if node.lineno <= text.line <= (node.end_lineno or 0)]
                if stored[name] == len(inside) == 1 and inside[0].is_prose and len(inside[0].pieces) == 1:
                    named[name] = inside[0]
    found = ([named[name] for name in terms if name in named] for terms in _sums(tree))
    return [texts for texts in found if texts[1:]]
