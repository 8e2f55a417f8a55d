"""Whatever version 0.1.0 offered still works, with its defaults and its results. Additions are allowed."""

import json
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import released_surface
from released_calls import CALLS, as_json
from released_surface import REQUIRED

import hf_tokembed as te

SIGNATURES, ATTRIBUTES, COMMANDS, RESULTS = (
    json.loads(Path(__file__).with_name(f"{name}.json").read_bytes())
    for name in ("signatures", "attributes", "commands", "results")
)
# Here None stands for the tokenizer's own setting, whose default the recorded results pin.
FOLLOW_THE_TOKENIZER = {"tag_tokens"}


def test_every_public_name_is_still_exported():
    assert {name.split(".")[0] for name in SIGNATURES} <= set(te.__all__)


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_function_keeps_its_parameters_and_defaults(name):
    function = reduce(getattr, name.split("."), te)
    old = SIGNATURES[name]
    new = released_surface.parameters(function.__init__ if function is te.TokEmbedConfig else function)
    assert new["positional"][: len(old["positional"])] == old["positional"]
    for parameter, default in old["defaults"].items():
        if parameter.startswith("_"):  # Never public.
            continue
        assert parameter in new["defaults"]
        follows = parameter in FOLLOW_THE_TOKENIZER and new["defaults"][parameter] == "None"
        assert default in (REQUIRED, new["defaults"][parameter]) or follows, parameter
    added = {parameter: default for parameter, default in new["defaults"].items() if parameter not in old["defaults"]}
    assert REQUIRED not in added.values()
    # What *args and **kwargs collected may be spelled out instead.
    if "*" in old["collects"]:
        assert "*" in new["collects"] or len(new["positional"]) > len(old["positional"])
    if "**" in old["collects"]:
        assert "**" in new["collects"] or added


def test_the_tokenizers_keep_their_attributes():
    for tok in released_surface.tokenizers():
        assert [name for name in ATTRIBUTES[type(tok).__name__] if not hasattr(tok, name)] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_keeps_its_arguments_and_flags(name):
    old, new = COMMANDS[name], released_surface.commands()[name]
    assert new["arguments"] == old["arguments"]
    for flag, was in old["flags"].items():
        now = new["flags"][flag]
        assert now["takes"] == was["takes"], flag
        assert was["default"] in (REQUIRED, now["default"]), flag
        assert set(was["choices"]) <= set(now["choices"]) or not now["choices"], flag
    assert [flag for flag, now in new["flags"].items() if now["default"] == REQUIRED and flag not in old["flags"]] == []


def test_every_call_is_recorded():
    assert list(CALLS) == list(RESULTS)


@pytest.mark.parametrize("name", RESULTS)
def test_a_call_keeps_its_result(name):
    result, expected = as_json(CALLS[name]()), RESULTS[name]
    if name.startswith("embed"):
        np.testing.assert_allclose(result["embedding"], expected["embedding"], rtol=0, atol=5e-5)
        result["embedding"] = expected["embedding"]
    assert result == expected
