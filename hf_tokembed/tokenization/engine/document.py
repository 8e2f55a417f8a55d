"""Between a `Spec` and the contents of a `tokenizer.json`, in the format of tokenizers 0.23."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import tokenizers

from hf_tokembed.tokenization.engine.pieces import LibraryPieces, collector_paused
from hf_tokembed.tokenization.engine.pipeline import Foreign
from hf_tokembed.tokenization.engine.spec import (
    Added,
    CharacterModel,
    Joining,
    LibraryModel,
    Model,
    Slot,
    Spec,
    Template,
    WordPieceModel,
    text_slot,
)
from hf_tokembed.vocab import Vocab

Json = dict[str, Any]

_SPLIT_CHARACTERS = {"type": "Split", "pattern": {"Regex": r"[\s\S]"}, "behavior": "Isolated", "invert": False}
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class Unsupported(ValueError):
    """A sound tokenizer that this class cannot give exactly."""


class Document:
    """A parsed JSON object that knows where it came from, for error messages."""

    def __init__(self, contents: Mapping[str, Any] | str | bytes, source: str = "The tokenizer JSON") -> None:
        self.source = source
        if not isinstance(contents, Mapping | str | bytes | bytearray):
            raise TypeError(f"Got a {type(contents).__name__}. Give a tokenizer.json as a dict, a string or bytes.")
        try:
            if isinstance(contents, str):
                contents = contents.removeprefix("\ufeff")
            with collector_paused():
                self.json: Any = contents if isinstance(contents, Mapping) else json.loads(contents)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{source} is not valid JSON ({error}). Restore it, or save it again.") from None
        if not isinstance(self.json, Mapping):
            raise ValueError(f"{source} holds {self.json!r:.60}, not a JSON object. Restore it, or save it again.")

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Document":
        return cls(Path(path).read_bytes(), os.fspath(path))

    def spec(self, kind: type[Model], *, vocabulary_only: bool = False) -> Spec:
        """With `vocabulary_only`, the pieces and added tokens in a default pipeline."""
        try:
            return _read(self.json, kind, vocabulary_only)
        except (TypeError, ValueError) as error:
            raise (Unsupported if isinstance(error, Unsupported) else ValueError)(f"{self.source}: {error}") from None
        except (LookupError, AttributeError) as error:
            raise ValueError(f"{self.source} is not a whole tokenizer.json ({error!r}). Restore it.") from None


def _kind(part: Json | None) -> str | None:
    return None if part is None else part.get("type", "unnamed")


def steps_in(part: Json | None, key: str) -> list[Json]:
    """A part as a list. `key` is where it has its steps if it is a Sequence."""
    return [] if part is None else part[key] if _kind(part) == "Sequence" else [part]


def _refusal(
    name: str, kind: str | None, supported: str, loader: str = "hf_tokembed.load_tokenizer or AutoTokenizer"
) -> ValueError:
    return Unsupported(f"its {name} is {kind}, and only {supported} is supported. Load it with {loader} instead.")


def _is_count(value: Any, limit: int) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and 0 <= value < limit


def _is_text(value: Any) -> bool:
    """JSON can spell half a surrogate pair, which UTF-8 cannot."""
    return isinstance(value, str) and not any("\ud800" <= character <= "\udfff" for character in value)


def _typed(part: Json, key: str, kind: Any, default: Any = None) -> Any:
    value = part.get(key, default)
    if not (_is_count(value, 2**64) if kind is int else _is_text(value) if kind is str else isinstance(value, kind)):
        raise ValueError(f"its {key} is {value!r:.60}, which is not valid there. Restore the file.")
    return value


def _read(document: Json, kind: type, vocabulary_only: bool) -> Spec:
    if document.get("version", "1.0") != "1.0":
        raise _refusal("format version", document["version"], "1.0", "AutoTokenizer")
    model = document["model"]
    if kind is LibraryModel:
        return _with_added(library_spec(LibraryPieces(model), document), document)
    expected = "WordPiece" if kind is WordPieceModel else "WordLevel"
    # Early files do not name their model.
    found = model.get("type") or ("WordPiece" if "max_input_chars_per_word" in model else "of another kind")
    if found != expected:
        raise _refusal("model", found, expected)
    pieces = Vocab(model["vocab"])
    if kind is CharacterModel:
        for name, wanted in (("normalizer", None), ("pre_tokenizer", _SPLIT_CHARACTERS)):
            if document.get(name) != wanted:
                raise _refusal(name, _kind(document.get(name)), "splitting into unchanged characters")
        spec = Spec(pieces, CharacterModel(unknown=_typed(model, "unk_token", str) or None), Joining(""))
    elif vocabulary_only:
        spec = Spec(pieces, WordPieceModel(), Joining(" ", "##", True))
    else:
        try:
            spec = Spec(pieces, read_word_piece(document), read_joining(document.get("decoder")))
        except Foreign as obstacle:
            raise _refusal(*obstacle.args) from None
    spec = _with_added(spec, document)
    return spec if vocabulary_only else replace(spec, template=_read_template(document.get("post_processor")))


def _with_added(spec: Spec, document: Json) -> Spec:
    listed = sorted(document.get("added_tokens") or [], key=lambda token: token["id"])
    added = (Added(_typed(t, "content", str), -1, *(_typed(t, flag, bool, False) for flag in _FLAGS)) for t in listed)
    return spec.with_tokens(added)[0]


def library_spec(pieces: LibraryPieces, steps: Json) -> Spec:
    model = LibraryModel(json.dumps({name: steps.get(name) for name in LibraryModel.STEPS}))
    return Spec(pieces, model, Joining(""), _library_template(steps.get("post_processor")))


def library_steps(spec: Spec) -> Json:
    """The steps of a `LibraryModel`, with the spec's template if that has been changed since."""
    assert isinstance(spec.model, LibraryModel)
    steps = json.loads(spec.model.steps)
    if _library_template(steps["post_processor"]) != spec.template:
        steps["post_processor"] = _processor_of(spec.template)
    return steps


def _library_template(processor: Json | None) -> Template:
    """A ByteLevel step only trims offsets."""
    steps = steps_in(processor, "processors")
    framing = [step for step in steps if _kind(step) != "ByteLevel"]
    if len(framing) > 1:
        raise _refusal(
            "post_processor", " + ".join(str(_kind(step)) for step in steps), "one template", "AutoTokenizer"
        )
    template = _read_template(framing[0] if framing else None)
    for step in steps:
        if _kind(step) == "ByteLevel" and step.get("trim_offsets", True):
            template = replace(template, trim_offsets=True, keep_first_space=step.get("add_prefix_space", True))
    return template


def read_word_piece(document: Json) -> WordPieceModel:
    """Recognises BERT's pipeline, for both classes that run it. Raises `Foreign` for any other."""
    if _kind(document.get("pre_tokenizer")) != "BertPreTokenizer":
        raise Foreign("pre_tokenizer", _kind(document.get("pre_tokenizer")), "BertPreTokenizer")
    part = document["model"]
    model = WordPieceModel(
        *(False, False, False, False),
        _typed(part, "continuing_subword_prefix", str, "##"),
        _typed(part, "max_input_chars_per_word", int, 100),
        _typed(part, "unk_token", str, "[UNK]"),
    )
    steps = steps_in(document.get("normalizer"), "normalizers")
    # sentence-transformers puts a Lowercase step first when asked to lower-case.
    lowers_first = bool(steps) and _kind(steps[0]) == "Lowercase"
    steps = steps[lowers_first:]
    if [_kind(step) for step in steps] not in ([], ["BertNormalizer"]):
        raise Foreign("normalizer", " + ".join(str(_kind(step)) for step in steps), "BertNormalizer")
    for step in steps:
        model = replace(
            model,
            clean_text=_typed(step, "clean_text", bool),
            pad_chinese=_typed(step, "handle_chinese_chars", bool),
            strip_accents=_typed(step, "strip_accents", bool | None),
            lower_case=_typed(step, "lowercase", bool),
        )
    if lowers_first:
        return replace(model, lower_case=True, strip_accents=model.strips_accents, lowers_first=True)
    return model


def read_joining(decoder: Json | None) -> Joining:
    if decoder is None:
        return Joining(" ")
    if _kind(decoder) != "WordPiece":
        raise Foreign("decoder", _kind(decoder), "WordPiece")
    return Joining(" ", _typed(decoder, "prefix", str, "##"), _typed(decoder, "cleanup", bool, True))


def _special_slot(pair: Any, type: int = 0) -> Slot:
    if len(pair) != 2 or not _is_text(pair[0]) or not _is_count(pair[1], 2**24):
        raise ValueError(f"its post_processor has {pair!r:.80} in place of a token and its id. Restore the file.")
    return Slot(None, type, pair[1], pair[0])


def _read_template(processor: Json | None) -> Template:
    if processor is None:
        return Template()
    if _kind(processor) in ("BertProcessing", "RobertaProcessing"):
        first, separator = _special_slot(processor["cls"]), _special_slot(processor["sep"])
        if _kind(processor) == "BertProcessing":
            return Template.bert(first, separator)
        flags = (_typed(processor, flag, bool, True) for flag in ("trim_offsets", "add_prefix_space"))
        return Template.roberta(first, separator, *flags)
    if _kind(processor) != "TemplateProcessing":
        raise _refusal("post_processor", _kind(processor), "BertProcessing, RobertaProcessing or TemplateProcessing")
    return Template(_read_slots(processor, "single", [False]), _read_slots(processor, "pair", [False, True]))


def _read_slots(processor: Json, name: str, texts: list[bool]) -> tuple[Slot, ...]:
    slots = []
    for item in processor[name]:
        ((kind, part),) = item.items()
        type = _typed(part, "type_id", int)
        if type > 127:
            raise _refusal("post_processor's type id", str(type), "one up to 127", "AutoTokenizer")
        if kind == "Sequence":
            slots.append(text_slot(part["id"] == "B", type))
        else:
            special = processor["special_tokens"][part["id"]]
            slots += [_special_slot(pair, type) for pair in zip(special["tokens"], special["ids"], strict=True)]
    if sorted(slot.is_second for slot in slots if slot.is_second is not None) != texts:
        raise _refusal(
            f"post_processor's {name} template", "one that drops or repeats a text", "each text once", "AutoTokenizer"
        )
    return tuple(slots)


def text_of(spec: Spec) -> bytes:
    """tokenizer.json, in UTF-8. It is not indented, since `json` does that in Python, five times slower."""
    text = json.dumps(document_of(spec), ensure_ascii=False, separators=(",\n", ": ")).encode()
    return b'%s,\n"model": %s}' % (text[:-1], spec.pieces.utf8) if isinstance(spec.pieces, LibraryPieces) else text


def document_of(spec: Spec) -> Json:
    """Without the model, if that is the library's."""
    added = [{"id": token.id, "content": token.content, **flags_of(token)} for token in spec.added]
    common = {"version": "1.0", "truncation": None, "padding": None, "added_tokens": added}
    if isinstance(spec.model, LibraryModel):
        return common | library_steps(spec)
    vocabulary = dict(spec.pieces.items())
    # Stock numbers added tokens from the count of pieces, gaps left out, and seeks its unknown token among the pieces.
    if len(spec.pieces) < spec.pieces.size or (spec.model.unknown and spec.model.unknown not in spec.pieces):
        vocabulary |= spec.added_ids
    model = spec.model
    if isinstance(model, CharacterModel):
        return common | {
            "normalizer": None,
            "pre_tokenizer": _SPLIT_CHARACTERS,
            "post_processor": _processor_of(spec.template),
            "decoder": {"type": "Fuse"},
            "model": {"type": "WordLevel", "unk_token": model.unknown or "", "vocab": vocabulary},
        }
    decoder = {"type": "WordPiece", "prefix": spec.joining.prefix, "cleanup": spec.joining.cleanup}
    bert = {"type": "BertNormalizer", **_normalizer_switches(model)}
    lowered = {"type": "Sequence", "normalizers": [{"type": "Lowercase"}, bert]}
    return common | {
        "normalizer": lowered if model.lowers_first else bert,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": _processor_of(spec.template),
        "decoder": None if spec.joining.prefix is None else decoder,
        "model": {
            "type": "WordPiece",
            "unk_token": model.unknown,
            "continuing_subword_prefix": model.prefix,
            "max_input_chars_per_word": model.max_word_length,
            "vocab": vocabulary,
        },
    }


def flags_of(token: Any) -> dict[str, bool]:
    return {flag: getattr(token, flag) for flag in _FLAGS}


@cache
def normalizer(model: WordPieceModel) -> Callable[[str], str]:
    return tokenizers.normalizers.BertNormalizer(**_normalizer_switches(model)).normalize_str


def _normalizer_switches(model: WordPieceModel) -> Json:
    return {
        "clean_text": model.clean_text,
        "handle_chinese_chars": model.pad_chinese,
        "strip_accents": model.strip_accents,
        "lowercase": model.lower_case,
    }


def _processor_of(template: Template) -> Json:
    if template.is_roberta:
        first, _, separator = template.single
        return {
            "type": "RobertaProcessing",
            "sep": [separator.token, separator.id],
            "cls": [first.token, first.id],
            "trim_offsets": template.trim_offsets,
            "add_prefix_space": template.keep_first_space,
        }

    def item(slot: Slot) -> Json:
        if slot.is_second is None:
            return {"SpecialToken": {"id": slot.token, "type_id": slot.type}}
        return {"Sequence": {"id": "AB"[slot.is_second], "type_id": slot.type}}

    specials = (slot for slot in template.single + template.pair if slot.is_second is None)
    return {
        "type": "TemplateProcessing",
        "single": [item(slot) for slot in template.single],
        "pair": [item(slot) for slot in template.pair],
        "special_tokens": {s.token: {"id": s.token, "ids": [s.id], "tokens": [s.token]} for s in specials},
    }
