"""The package's modules import each other in one direction only."""

import ast
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[2] / "python/tilewright"


def imported_names(tree, package):
    """Every import in a file, at any depth, and every string that is given to `import_module`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            base += node.module.split(".") if node.module else []
            yield from ([*base, alias.name] for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (x.value.split(".") for x in node.args[:1] if isinstance(x, ast.Constant))


def import_graph(root):
    """Maps each module to those that importing it may run."""
    files = {}
    for path in [*root.rglob("*.pyi"), *root.rglob("*.py")]:
        parts = path.relative_to(root.parent).with_suffix("").parts
        files[".".join(parts).removesuffix(".__init__")] = path
    graph = {name: set() for name in files}
    for name, path in files.items():
        package = list(path.parent.relative_to(root.parent).parts)
        for parts in imported_names(ast.parse(path.read_text()), package):
            prefixes = (".".join(parts[: count + 1]) for count in range(len(parts)))
            modules = [prefix for prefix in prefixes if prefix in files]
            # The packages around a module have started before it. One counts only if it is itself
            # what the import reads from.
            graph[name] |= {x for x in modules[:-1] if not f"{name}.".startswith(f"{x}.")}
            graph[name] |= set(modules[-1:])
    return graph


def test_the_imports_have_no_cycle():
    graph = import_graph(PACKAGE)
    assert "tilewright._torch" in graph["tilewright._api"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "statement",
    ["import p.a", "from p import a", "from .a import x", "from p import x", "import_module('p')"],
)
def test_a_cycle_through_a_function_is_found(tmp_path, statement):
    root = tmp_path / "p"
    root.mkdir()
    (root / "__init__.py").write_text("from p.a import x")
    (root / "a.py").write_text("from p import b")
    (root / "b.py").write_text(f"def late():\n    {statement}")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(import_graph(root)).prepare()
