"""Imports point one way, as docs/architecture.md says."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "bayestpp"
LAYERS = ["errors", "limits", "data", "datasets", "scans", "process", "models", "forecast"]
LAYERS += ["inference", "checks", "plots", "report", "cli", "__main__"]


def runtime_imports(node):
    if isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from runtime_imports(child)


def test_no_module_imports_a_later_layer():
    wrong = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        later = LAYERS[LAYERS.index(layer) + 1 :]
        for name in runtime_imports(ast.parse(path.read_text(encoding="utf-8"))):
            package, _, rest = name.partition(".")
            if package == "bayestpp" and rest.partition(".")[0] in later:
                wrong.append(f"{path.relative_to(PACKAGE)} imports {name}")
    assert not wrong
