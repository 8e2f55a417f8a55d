"""What a user installs is complete. scripts/check-install also runs these against each kind of installation."""

import ast
import re
import sys
import tomllib
from pathlib import Path

import hf_tokembed
from hf_tokembed import _core

PACKAGE = Path(hf_tokembed.__file__).parent
PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"


def parse(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def parameters(function):
    """Those that go by position are counted, and the rest are named."""
    by_position, by_name = (
        [a.arg for a in group if a.arg != "self"] for group in (function.args.posonlyargs, function.args.args)
    )
    return len(by_position), by_name


def declared(scope):
    found = {}
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            found[node.name] = declared(node)
        elif isinstance(node, ast.FunctionDef):
            found[node.name] = "property" if "property" in map(ast.unparse, node.decorator_list) else parameters(node)
    return found


def compiled(scope):
    found = {}
    for name, value in vars(scope).items():
        if isinstance(value, type):
            found[name] = compiled(value)
        elif isinstance(value, property):
            found[name] = "property"
        elif hasattr(value, "__nb_signature__"):
            ((signature, *_),) = value.__nb_signature__
            signature = re.sub(r"\\\d+", "...", signature)  # nanobind's marks for default values
            found[name] = parameters(ast.parse(f"{signature}: ...").body[0])
    return found


def test_the_package_is_marked_as_typed():
    assert (PACKAGE / "py.typed").is_file()


def test_the_stub_has_the_extensions_names_and_parameters():
    assert declared(parse(PACKAGE / "_core.pyi")) == compiled(_core)


def test_the_dependencies_are_exactly_what_the_package_imports():
    modules = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(parse(path)):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                modules.add(node.module)
    imported = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"hf_tokembed"}

    project = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["ray"]
    assert imported == {re.match(r"[\w-]+", requirement)[0].replace("-", "_") for requirement in requirements}
