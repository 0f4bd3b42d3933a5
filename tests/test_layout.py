"""The package's shape: doors between packages, no cycles, small folders, and tests that mirror it."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]
SOURCES = sorted((ROOT / "feedline").rglob("*.py"))
MOST_MODULES = 20
OF_LIBRARIES = {"_fields", "_metadata"}  # of a named tuple, and of torch's state_dict


def package_of(module):
    """`feedline.train` for anything under it."""
    return ".".join(module.split(".")[:2])


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


@pytest.fixture(scope="module")
def imports():
    """Each module's imports, with those inside functions and those for type checking."""
    graph = grimp.build_graph("feedline", cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


@pytest.fixture(scope="module")
def trees():
    return {path.relative_to(ROOT): ast.parse(path.read_text(encoding="utf-8")) for path in SOURCES}


def test_no_package_imports_another_s_private_module(imports):
    assert not [
        f"{module} imports {imported}"
        for module, all_imported in imports.items()
        for imported in all_imported
        if package_of(module) != package_of(imported) and any(map(is_private, imported.split(".")[2:]))
    ]


def test_no_package_uses_another_s_private_attribute(trees):
    defined = defaultdict(set)
    used = []
    for path, tree in trees.items():
        package = path.parts[1]
        for node in ast.walk(tree):
            match node:
                case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                    defined[name].add(package)
                case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name, ctx=ast.Store()):
                    defined[name].add(package)
                case ast.Attribute(attr=name):
                    used.append((name, package, f"{path}:{node.lineno}"))
                case ast.ImportFrom(module=str(module)) if package_of(module) != f"feedline.{package}":
                    used += [(alias.name, package, f"{path}:{node.lineno}") for alias in node.names]
    foreign = [
        f"{where} uses {name}"
        for name, package, where in used
        if is_private(name) and name not in OF_LIBRARIES and defined[name] and package not in defined[name]
    ]
    assert not foreign, "\n".join(foreign)


def test_no_modules_import_each_other_in_a_circle(imports):
    order = graphlib.TopologicalSorter({module: imported - {module} for module, imported in imports.items()})
    assert set(order.static_order()) == set(imports)


def test_no_folder_is_crowded():
    counts = {
        str(folder.relative_to(ROOT)): sum(path.name != "__init__.py" for path in folder.glob("*.py"))
        for folder in {path.parent for path in SOURCES}
    }
    assert not {folder: count for folder, count in counts.items() if count > MOST_MODULES}


def test_each_package_has_a_folder_of_tests():
    packages = {path.parent.name.lstrip("_") for path in (ROOT / "feedline").glob("*/__init__.py")}
    folders = {path.parent.name for path in (ROOT / "tests").glob("*/test_*.py")}
    assert packages == folders - {"chaos", "stored"}
