"""The three rules of docs/architecture.md: imports go one way, form no circle, and reach no private name."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = "hf_tokembed"
# Each part, and the next ones along its arrows. The single files at the top lie beneath them all.
ARROWS = {
    "cli": ["data"],
    "data": ["models", "tokenization"],
    "models": ["layers", "tokenization"],
    "tokenization": ["spans"],
    "spans": ["_core"],
    "layers": [],
    "_core": [],
}
PRIVATE_MODULES = {"_core", "_compat"}  # private to the package, and not to one file


def modules_of(sources):
    """Each module's name within the package, with its syntax tree. The package itself is ""."""
    return {".".join(Path(path).with_suffix("").parts).removesuffix("__init__").rstrip("."): ast.parse(code)
            for path, code in sources.items()}  # fmt: skip


def imported(tree):
    """The dotted names that a module imports from the package, wherever it does so."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Imports are absolute, so that this test can follow them."
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.partition(".")[2] for name in names if name.partition(".")[0] == PACKAGE)


def import_graph(modules):
    def module_of(name):
        return name if name in modules or name in ("", "_core") else module_of(name.rpartition(".")[0])

    return {name: set(map(module_of, imported(tree))) - {name} for name, tree in modules.items()}


def circles(modules):
    try:
        TopologicalSorter(import_graph(modules)).prepare()
    except CycleError as error:
        return [" <- ".join(error.args[1])]
    return []


def further_along(part):
    return {part}.union(*map(further_along, ARROWS.get(part, [])))


def wrong_way_imports(modules):
    faults = []
    for name, others in import_graph(modules).items():
        for other in others if name else ():
            part, other_part = name.partition(".")[0], other.partition(".")[0]
            is_beneath_all = (
                other and other_part not in ARROWS and not any(m.startswith(f"{other_part}.") for m in modules)
            )
            if not is_beneath_all and other_part not in further_along(part):
                faults.append(f"{name} imports {other or PACKAGE}")
    return faults


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in PRIVATE_MODULES


def is_own(node):
    return ast.unparse(node) in ("self", "cls", "super()", "type(self)")


def defined_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_own(node.value):
            yield node.attr


def reached_names(tree):
    """The attributes of other objects that a module names, also through `getattr` and its kin."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and not is_own(node.value):
            yield node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr"):
            if isinstance(node.args[1], ast.Constant) and not is_own(node.args[0]):
                yield node.args[1].value
        elif isinstance(node, ast.Subscript) and re.fullmatch(r"vars\(.*\)|.*\.__dict__", ast.unparse(node.value)):
            yield getattr(node.slice, "value", None)


def private_uses(modules):
    defined = {name: set(filter(is_private, defined_names(tree))) for name, tree in modules.items()}
    faults = set()
    for name, tree in modules.items():
        faults |= {f"{name} imports {other}" for other in imported(tree) if is_private(other.rpartition(".")[2])}
        for attribute in set(reached_names(tree)) - defined[name]:
            faults |= {f"{name} uses {owner}'s {attribute}" for owner in defined if attribute in defined[owner]}
    return sorted(faults)


@pytest.fixture(scope="module")
def package():
    root = Path(__file__).parents[1] / PACKAGE
    modules = modules_of({path.relative_to(root): path.read_bytes() for path in root.rglob("*.py")})
    assert {name.partition(".")[0] for name in modules} >= ARROWS.keys() - {"_core"}
    return modules


@pytest.mark.parametrize("rule", [circles, wrong_way_imports, private_uses])
def test_the_package_keeps_the_rule(package, rule):
    assert rule(package) == []


@pytest.mark.parametrize(
    ("rule", "first", "second"),
    [
        (circles, "from hf_tokembed.data import b", "from hf_tokembed.data.a import x"),
        (circles, "if TYPE_CHECKING:\n import hf_tokembed.data.b", "def f():\n from hf_tokembed.data.a import x"),
        (wrong_way_imports, "from hf_tokembed.cli.main import x", ""),
        (wrong_way_imports, "from hf_tokembed import embed", ""),
        (wrong_way_imports, "from hf_tokembed.unlisted.c import x", ""),
        (private_uses, "from hf_tokembed.data.b import _x", "_x = 1"),
        (private_uses, "b._x()", "def _x(): ..."),
        (private_uses, "thing._x", "class B:\n def __init__(self): self._x = 1"),
        (private_uses, "hasattr(thing, '_x')", "class B:\n def _x(self): ..."),
        (private_uses, "vars(thing)['_x']", "class B:\n _x = 1"),
    ],
)
def test_each_rule_sees_its_fault(rule, first, second):
    others = {"cli/main.py": "", "unlisted/c.py": "", "data/b.py": second}
    assert rule(modules_of(others | {"data/a.py": ""})) == []
    assert len(rule(modules_of(others | {"data/a.py": first}))) == 1


def test_the_architecture_page_names_only_files_that_exist():
    root = Path(__file__).parents[1]
    paths = re.findall(r"`([\w.]+/[\w./-]*|\w+\.pyi?)`", (root / "docs/architecture.md").read_text("utf-8"))
    assert len(paths) > 50
    assert [path for path in paths if not ((root / PACKAGE / path).exists() or (root / path).exists())] == []
