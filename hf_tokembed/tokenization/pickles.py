"""How tokenizers and their results are pickled.

A pickle names nothing of ours but `blank`, `read_rows` and `read_spec`, so those must stay, and all else may move.
Caches are left out, which keeps a tokenizer's fingerprint in `datasets` the same however it is used.
"""

import copyreg
import json
from typing import Any

from hf_tokembed.saving import FORMAT_VERSION, check_format_version
from hf_tokembed.tokenization.calls.alignment import BatchEncoding, Row, Rows, StoredRows
from hf_tokembed.tokenization.calls.stored import Stored
from hf_tokembed.tokenization.classes.character import CharacterTokenizer
from hf_tokembed.tokenization.classes.tagged import TaggedTokenizer
from hf_tokembed.tokenization.classes.wordpiece import WordPieceTokenizer
from hf_tokembed.tokenization.engine.backend import Backend
from hf_tokembed.tokenization.engine.compiled import Compiled, Holder
from hf_tokembed.tokenization.engine.pieces import LibraryPieces
from hf_tokembed.tokenization.engine.spec import (
    Added,
    CharacterModel,
    Joining,
    LibraryModel,
    Slot,
    Spec,
    Tag,
    Template,
    WordPieceModel,
)
from hf_tokembed.vocab import Vocab

# Raise it when a corrected result should miss the caches that `datasets` made before.
BEHAVIOUR_VERSION = 2

# The names on the left are in pickles.
KINDS: dict[str, type] = {
    "wordpiece": WordPieceTokenizer,
    "characters": CharacterTokenizer,
    "tagged": TaggedTokenizer,
    "result": BatchEncoding,
    "row": Row,
    "alignment": Stored,
}
_MODELS = {"wordpiece": WordPieceModel, "characters": CharacterModel, "library": LibraryModel}


def blank(kind: str) -> Any:
    """An object for the pickle's state to fill."""
    return object.__new__(KINDS[kind])


def read_rows(stored: Stored) -> StoredRows:
    return StoredRows(stored)


def read_spec(text: str, pieces: str) -> Holder:
    """Both are JSON. The pieces stand apart so that the library's can go to it unparsed."""
    fields = json.loads(text)
    check_format_version(fields["format"], "The pickled tokenizer")
    layouts = {name: tuple(Slot(**slot) for slot in fields["template"][name]) for name in ("single", "pair")}
    spec = Spec(
        LibraryPieces.from_json(pieces) if fields["kind"] == "library" else Vocab(json.loads(pieces)),
        _MODELS[fields["kind"]](**fields["model"]),
        Joining(**fields["joining"]),
        Template(**fields["template"] | layouts),
        tuple(Added(**token) for token in fields["added"]),
        tuple(Tag(**tag) for tag in fields["tags"]),
        tuple(fields["once_special"]),
    )
    return Holder(Compiled(spec))


def _write_spec(holder: Holder | Backend) -> tuple[Any, ...]:
    spec = holder.current.spec
    layouts = {name: [slot._asdict() for slot in getattr(spec.template, name)] for name in ("single", "pair")}
    fields = {
        "format": FORMAT_VERSION,
        "behaviour": BEHAVIOUR_VERSION,
        "kind": next(name for name, kind in _MODELS.items() if isinstance(spec.model, kind)),
        "model": vars(spec.model),
        "joining": spec.joining._asdict(),
        "template": vars(spec.template) | layouts,
        "added": [token._asdict() for token in spec.added],
        "tags": [tag._asdict() for tag in spec.tags],
        "once_special": spec.once_special,
    }
    return read_spec, (json.dumps(fields), _as_json(spec.pieces))


def _as_json(pieces: Vocab) -> str:
    if isinstance(pieces, LibraryPieces):
        return pieces.json
    # A list is dumped without a tuple for each token, which would set off a full garbage collection.
    return json.dumps(list(pieces) if len(pieces) == pieces.size else dict(pieces.items()))


def _write_rows(rows: Rows) -> tuple[Any, ...]:
    return (read_rows, (rows.stored(),)) if rows.is_storable else (list, (list(rows),))


def _write_object(value: Any) -> tuple[Any, ...]:
    return blank, (next(name for name, kind in KINDS.items() if kind is type(value)),), value.__getstate__()


copyreg.pickle(Holder, _write_spec)
copyreg.pickle(Backend, _write_spec)
copyreg.pickle(Rows, _write_rows)
copyreg.pickle(StoredRows, _write_rows)
for _kind in KINDS.values():
    copyreg.pickle(_kind, _write_object)
