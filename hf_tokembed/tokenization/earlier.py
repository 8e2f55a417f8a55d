"""Opens the pickles of formats 1 and 2, which name modules that are gone and hold a spec's fields by position.

Each such module gets a stand-in. The records here are as they were then, so today's are free to change.
"""

import json
import sys
from collections import namedtuple
from types import ModuleType, SimpleNamespace
from typing import Any

from hf_tokembed.tokenization.engine.compiled import Holder
from hf_tokembed.tokenization.pickles import KINDS, read_rows, read_spec
from hf_tokembed.tokenization.vocabularies.merge import MergeReport

_TUPLES = {
    "Added": "content id single_word lstrip rstrip normalized special",
    "Tag": "name opener closer",
    "Slot": "is_second type id token overflow_type bare_overflow_type",
    "Joining": "separator prefix cleanup",
}
_MODELS = {"WordPieceModel": "wordpiece", "CharacterModel": "characters", "LibraryModel": "library"}


def _holder(_: int, pieces: str, model: Any, joining: Any, template: Any, added: Any, tags: Any, once: Any) -> Holder:
    settings = dict(vars(model))
    # The library found such tags itself, as it finds any added token.
    tags = () if settings.pop("tags_are_added", False) else tags
    layouts = {name: [slot._asdict() for slot in getattr(template, name)] for name in ("single", "pair")}
    fields = {
        "format": 3,
        "kind": _MODELS[type(model).__name__],
        "model": settings,
        "joining": joining._asdict(),
        "template": vars(template) | layouts,
        "added": [token._asdict() for token in added],
        "tags": [tag._asdict() for tag in tags],
        "once_special": once,
    }
    return read_spec(json.dumps(fields), pieces)


_MODULES: dict[str, dict[str, Any]] = {
    "compiled": {"_restore": _holder},
    "spec": {name: namedtuple(name, fields) for name, fields in _TUPLES.items()}
    | {name: type(name, (SimpleNamespace,), {}) for name in ("Template", *_MODELS)},
    "wordpiece": {"WordPieceTokenizer": KINDS["wordpiece"]},
    "character": {"CharacterTokenizer": KINDS["characters"]},
    "tagged": {"TaggedTokenizer": KINDS["tagged"]},
    "alignment": {"BatchEncoding": KINDS["result"], "StoredRows": read_rows, "Row": KINDS["row"]},
    "merge": {"MergeReport": MergeReport},
    "stored": {"Stored": KINDS["alignment"]},
}
for _name, _contents in _MODULES.items():
    _module = ModuleType(f"hf_tokembed.tokenization.{_name}")
    vars(_module).update(_contents)
    sys.modules[_module.__name__] = _module
