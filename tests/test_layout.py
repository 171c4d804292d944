"""Imports point down the layout of docs/architecture.md, without a cycle. Those inside functions count too."""

import ast
import graphlib

from helpers import ROOT

LEVELS = [
    {"__init__", "__main__"},
    {"cli", "server"},
    {"tuning"},
    {"training"},
    {"inference"},
    {"runs"},
    {"models"},
    {"recipes"},
    {"networks", "layers", "callbacks", "optimizers", "losses", "metrics", "initializers", "datasets"},
    {"handwriting"},
    {"data"},
    {"system"},
    {"errors", "version"},
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "zoo").rglob("*.py")
}


def list_imports(module):
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom) and node.module in MODULES:
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in MODULES else node.module for name in names)


def get_level(module):
    package = [*module.split("."), "__init__"][1]
    return next(index for index, packages in enumerate(LEVELS) if package in packages)


def test_imports_point_down():
    assert [
        (module, other) for module in MODULES for other in list_imports(module) if get_level(other) < get_level(module)
    ] == []


def test_imports_have_no_cycle():
    order = graphlib.TopologicalSorter({module: set(list_imports(module)) for module in MODULES}).static_order()
    assert len(list(order)) == len(MODULES) > 50
