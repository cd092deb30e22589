"""Imports point one way, counting those inside functions and those that are only for types."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = ["lang", "flatten", "gpu", "cpu", "runtime", "dpc"]


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(("dpc", *parts[parts[0] == "dpc" :])).removesuffix(".__init__")


PATHS = {module_name(path): path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in PATHS else node.module for name in names)


def layer(module):
    return FOLDERS.index(PATHS[module].relative_to(ROOT).parts[0])


def test_imports_point_one_way():
    imports = {module: PATHS.keys() & imported_by(path) for module, path in PATHS.items()}
    assert "dpc.runtime.arrow" in imports["dpc.runtime.ragged"]  # It is inside a method.
    assert [(a, b) for a in imports for b in imports[a] if layer(b) > layer(a)] == []
    TopologicalSorter(imports).prepare()  # Its error shows the cycle.
