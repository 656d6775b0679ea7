"""Counts a contender's lines of code, without blank lines, comments and docstrings."""

import ast
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent / "contenders"
PACKAGE = "benchmarks.compare.contenders"


@dataclass(frozen=True)
class Count:
    basic: int
    added: int
    """The lines under `if GUARDED`, and those of any module that only they import."""


def count(module: str, folder: Path = FOLDER) -> Count:
    """Of the module, and of those in its folder that it imports."""
    basic = added = 0
    for name, only_if_guarded in _modules(module, folder).items():
        source = (folder / f"{name}.py").read_text()
        tree = ast.parse(source)
        code = _code(source, tree)
        guarded = code if only_if_guarded else code & _guarded(tree)
        basic, added = basic + len(code - guarded), added + len(guarded)
    return Count(basic, added)


def _modules(module: str, folder: Path, only_if_guarded: bool = False) -> dict[str, bool]:
    tree = ast.parse((folder / f"{module}.py").read_text())
    found = {module: only_if_guarded}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(PACKAGE):
            inner = str(node.module).removeprefix(PACKAGE).lstrip(".")
            for name in [inner] if inner else [alias.name for alias in node.names]:
                found |= _modules(name, folder, only_if_guarded or node.lineno in _guarded(tree))
    return found


def _code(source: str, tree: ast.Module) -> set[int]:
    """A bare `if GUARDED:` is the harness's switch, so it is left out too."""
    texts = enumerate(map(str.strip, source.splitlines()), 1)
    numbers = {n for n, text in texts if text and text[0] != "#" and text != "if GUARDED:"}
    for node in ast.walk(tree):
        match node:
            case ast.Expr(ast.Constant(str())):
                numbers -= _span(node)
    return numbers


def _guarded(tree: ast.Module) -> set[int]:
    numbers: set[int] = set()
    for node in ast.walk(tree):
        match node:
            case ast.If(ast.Name("GUARDED") | ast.BoolOp(ast.And(), [ast.Name("GUARDED"), *_])):
                numbers |= _span(node)
    return numbers


def _span(node: ast.stmt) -> set[int]:
    return set(range(node.lineno, (node.end_lineno or node.lineno) + 1))
