"""Fuzzes the readers of vocabulary files and of tokenizer.json with atheris. scripts/fuzz runs it.

Any input is either refused by a ValueError that names its file, or gives something that works and survives a save.
"""

# ruff: noqa: E402
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import atheris
from guided import fuzz, places_in, without_models

without_models()

from hf_tokembed import _core
from hf_tokembed.tokenization.engine.document import Document, document_of
from hf_tokembed.tokenization.engine.spec import Added, CharacterModel, Joining, Spec, Template, WordPieceModel
from hf_tokembed.vocab import Vocab
from hf_tokembed.vocab_files import FORMATS, ID_LIMIT

FOLDER = tempfile.TemporaryDirectory()
TOKENS = ["[UNK]", "[CLS]", "[SEP]", "a", "##b", "é", " ", "中"]
FRAGMENTS = [*TOKENS, *'\n\n\n\t\t\r,;:{}[]"\ufeff\x85\0-.012', "\r\n", "nan", "inf", "1e400", str(ID_LIMIT)]
NAMES = ["WordPiece", "WordLevel", "Sequence", "Lowercase", "BertNormalizer", "BertProcessing", "RobertaProcessing"]
VALUES = [*TOKENS, *NAMES, None, True, False, "", "\ud800", "A", "B", -1, 0, 1, 7, 127, 128, 0.5, float("nan")]
VALUES += [ID_LIMIT - 1, ID_LIMIT, 2**31, 2**63, 2**64, [], {}, [[]], ["[CLS]", 1], {"type": "Lowercase"}]
OPTIONS = _core.Options(
    SimpleNamespace(
        **dict.fromkeys(("split_special_tokens", "truncate_left", "overflow", "pad_left", "pad_spans"), False),
        **dict.fromkeys(("counts_separators", "label_all_tokens", "longest_label_wins"), False),
        **dict.fromkeys(("add_special_tokens", "tag_tokens", "aligned", "byte_offsets"), True),
        **dict.fromkeys(("max_length", "stride", "pad_multiple", "pad_id", "pad_type", "cut_segment"), 0),
        separator_id=-1,
        truncation="do_not_truncate",
        padding="do_not_pad",
        on_bad_tags="error",
    )
)


def whole_documents():
    added = [Added("[CLS]", special=True), Added(" x", lstrip=True, normalized=True), Added("y", single_word=True)]
    spec, _ = Spec(Vocab(TOKENS), WordPieceModel(), Joining(" ", "##", True)).with_tokens(added)
    first, separator = spec.slot("[CLS]"), spec.slot("[SEP]")
    bert = document_of(replace(spec, template=Template.bert(first, separator)))
    steps = {"type": "Sequence", "normalizers": [{"type": "Lowercase"}, bert["normalizer"] | {"strip_accents": False}]}
    roberta = document_of(replace(spec, template=Template.roberta(first, separator, True, True)))
    characters = document_of(replace(spec, model=CharacterModel(), template=Template.framed(first, None)))
    return [json.dumps(document) for document in (bert, roberta | {"normalizer": steps}, characters)]


DOCUMENTS = whole_documents()


def edited_document(choices):
    document = json.loads(choices.PickValueInList(DOCUMENTS))
    for _ in range(choices.ConsumeIntInRange(0, 4)):
        places = list(places_in(document))
        node, key = choices.PickValueInList(places)
        other, other_key = choices.PickValueInList(places)
        value = json.loads(json.dumps(choices.PickValueInList([*VALUES, *[other[other_key]] * 8])))
        edit = choices.ConsumeIntInRange(0, 5)
        if edit == 0:
            del node[key]
        elif edit == 1 and isinstance(node, list):
            node.append(value)
        elif edit == 1:
            node[str(value)] = node.pop(key)
        else:
            node[key] = choices.ConsumeUnicode(4) if edit == 2 else value
    return json.dumps(document).encode()


def file_contents(choices):
    kind = choices.ConsumeIntInRange(0, 4)
    if kind < 2:
        return edited_document(choices)
    rest = choices.ConsumeBytes(choices.remaining_bytes())
    return rest if kind == 2 else "".join(FRAGMENTS[byte % len(FRAGMENTS)] for byte in rest).encode()


def read_vocabulary(contents, format):
    path = Path(FOLDER.name, "tokens")
    path.write_bytes(contents)
    try:
        return Vocab.from_file(path, format=format)
    except ValueError as error:
        if str(path) not in str(error):
            raise
        return None


def check_vocabulary(contents, format):
    vocabulary = read_vocabulary(contents, format)
    if vocabulary is None:
        return
    ids = list(vocabulary.values())
    assert ids == sorted(set(ids))
    assert 0 <= ids[0] <= ids[-1] == vocabulary.size - 1 < ID_LIMIT
    assert all(vocabulary.token(id) == token for token, id in vocabulary.items())
    assert read_vocabulary(json.dumps(dict(vocabulary)).encode(), "json") == vocabulary
    if contents.isascii():
        for encoding in ("utf-8-sig", "utf-16"):
            assert read_vocabulary(contents.decode().encode(encoding), format) == vocabulary


def check_document(contents, kind):
    try:
        spec = Document(contents, "that file").spec(kind)
    except ValueError as error:
        if "that file" not in str(error):
            raise
        return
    again = Document(json.dumps(document_of(spec), ensure_ascii=False).encode()).spec(kind)
    assert (again.added, again.model) == (spec.added, spec.model)
    if kind is CharacterModel:
        spec = replace(spec, model=replace(spec.model, on_unknown="unk"))
    texts = ["ab É中 x y [CLS]", *spec.added_ids]
    engine = _core.Engine(spec, spec.pieces.items(), (True, 8, 64), True)
    encoded = engine.encode(texts, texts, OPTIONS, False, None, None)
    known = {0, *spec.pieces.values(), *spec.added_ids.values(), *(slot.id for slot in spec.template.pair)}
    assert known.issuperset(id for row in encoded.lists(("input_ids",), list)["input_ids"] for id in row)


def check(data):
    choices = atheris.FuzzedDataProvider(data)
    reader = choices.PickValueInList([WordPieceModel, WordPieceModel, CharacterModel, None, None, *FORMATS])
    (check_document if isinstance(reader, type) else check_vocabulary)(file_contents(choices), reader)


if __name__ == "__main__":
    fuzz(check, "hf_tokembed")
