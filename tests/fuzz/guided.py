"""What the Python targets share."""

import gc
import sys
from importlib.util import find_spec, module_from_spec
from types import FunctionType

import atheris


def without_models():
    """Keep the two __init__ files that import torch and transformers from ever running."""
    for package in ("hf_tokembed", "hf_tokembed.tokenization"):
        sys.modules[package] = module_from_spec(find_spec(package))


def places_in(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places_in(node[key])


def fuzz(check, modules):
    """Search by the coverage of the modules whose names start with `modules`.

    `instrument_imports` would see none of it: an editable install's loader never asks atheris for the code.
    """
    for function in [value for value in gc.get_objects() if type(value) is FunctionType]:
        if str(function.__globals__.get("__name__")).startswith(modules):
            atheris.instrument_func(function)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
