"""Opens the configs and the pickled models of formats 1 and 2.

A field that their configs lack has its earlier meaning as its default, but for the one in `keep_meaning`.
"""

import inspect
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from transformers import AutoModel

from hf_tokembed import _compat

# The modules by which pickles name the classes that have moved since.
_HOMES = {
    "heads": ("MaskedLM", "TokenClassification", "QuestionAnswering", "SequenceClassification"),
    "generation": ("CausalLM", "Seq2SeqLM"),
    "spans": ("SpanClassification",),
}


def keep_meaning(config: Any, version: int) -> None:
    if version < 3 and config.pool_tags and config.text_config is not None:
        # The head was trained on the token that this rule chose, though on GPT-NeoX it is the first.
        takes = inspect.signature(_compat.class_for(AutoModel, config.text_config).forward).parameters
        config.pool_last_token = "use_cache" in takes and bool(getattr(config.text_config, "is_decoder", True))


def serve_pickles(classes: Mapping[str, Any]) -> None:
    """Put today's `classes` where pickles look for them. A module that is gone gets a stand-in."""
    for home, tasks in _HOMES.items():
        _names_in(home).update({f"TokEmbedFor{task}": classes[f"TokEmbedFor{task}"] for task in tasks})
    _names_in("feeding")["_drop_input_ids"] = _idle_hook


def _names_in(module: str) -> dict[str, Any]:
    name = f"hf_tokembed.models.{module}"
    return vars(sys.modules.setdefault(name, ModuleType(name)))


def _idle_hook(*_: Any) -> None:
    """Stands for a hook on backbones that got both ids and vectors, as none does now. Later pickles name this."""
