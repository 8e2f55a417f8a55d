"""Runs pytest on another build of the extension: with_extension.py EXTENSION [PYTEST_ARGUMENT...]"""

import sys
from importlib.util import module_from_spec, spec_from_file_location

import pytest

if __name__ == "__main__":
    spec = spec_from_file_location("hf_tokembed._core", sys.argv[1])
    extension = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(extension)
    sys.exit(pytest.main(sys.argv[2:]))
