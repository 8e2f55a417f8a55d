"""Tests for other libraries' types that do not import them: whoever holds such a value has done so already."""

import sys


def is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_tensor(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def is_column(value: object) -> bool:
    return is_instance(value, "datasets", "Column")
