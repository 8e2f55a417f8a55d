"""Recognises the BPE and Unigram pipelines that the core runs, in the steps and the model of a `tokenizer.json`."""

import base64
import json
from typing import Any, NamedTuple

from hf_tokembed import _core

Json = dict[str, Any]

_SIGN = "▁"
_MOST_TOKENS = 1_000_000  # Vocabulary::kMaxSize
# The step that `add_prefix_space` puts before a pattern.
_PREFIX_SPACE = {"type": "Metaspace", "replacement": " ", "prepend_scheme": "always", "split": False}

_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_CAPITAL, _SMALL = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LETTERS_AND_SYMBOLS = {
    ("llama3", False): (_CONTRACTION + "|" + _LEAD + r"\p{L}+", r" ?[^\s\p{L}\p{N}]+[\r\n]*"),
    ("llama3", True): (_CONTRACTION + "|" + _LEAD + r"[\p{L}\p{M}]+", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"),
    ("o200k", False): (
        f"{_LEAD}{_CAPITAL}*{_SMALL}+{_CONTRACTION}?|{_LEAD}{_CAPITAL}+{_SMALL}*{_CONTRACTION}?",
        r" ?[^\s\p{L}\p{N}]+[\r\n/]*",
    ),
}


class Pattern(NamedTuple):
    kind: str = "gpt2"
    digits: int = 3
    marks_are_letters: bool = False


PATTERNS = {r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+": Pattern()} | {
    f"{letters}|{number}|{symbols}|{_BLANKS}": Pattern(kind, digits, marks)
    for (kind, marks), (letters, symbols) in _LETTERS_AND_SYMBOLS.items()
    for number, digits in ((r"\p{N}", 1), (r"\p{N}{1,3}", 3))
}
REPLACED = {" {2,}": "space_runs", r"\s{2,}|[\n\r\t]": "blank_runs", r" +\z": "last_spaces"}


class Foreign(Exception):
    """Names a part that the core does not have, so that the `tokenizers` library must run the pipeline.

    Its arguments are the part's name, the part, and perhaps what the core has in its place.
    """

    def __str__(self) -> str:
        name, part = self.args[:2]
        return f"its {name} is {part if isinstance(part, str) else json.dumps(part, ensure_ascii=False):.300}"


class Step(NamedTuple):
    """A step of the normaliser. The core reads these fields, and those of `Pipeline`, by name."""

    kind: str
    pattern: bytes = b""  # what a literal replacement looks for, or a character map
    content: str = ""


class Pipeline(NamedTuple):
    normalizer: tuple[Step, ...]
    words: str  # "pattern" for byte-level BPE; otherwise "blanks", "spaces" or "whole"
    prefix: str = "never"
    pattern: Pattern = Pattern()


class Reading(NamedTuple):
    """How the core's decoder reads tokens."""

    kind: str
    drops_first_space: bool = False


def read_vocabulary(model: Json) -> _core.Vocabulary:
    """Raises `Foreign` for a model that the core does not have, and `ValueError` for one that is damaged."""
    try:
        if model.get("type") == "Unigram":
            return _read_unigram(model)
        if model.get("type") == "BPE":
            return _read_bpe(model)
    except (LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"its {model['type']} model is damaged ({error!r:.200}). Restore the file.") from None
    raise Foreign("model", model.get("type", "of no stated type"))


def _read_unigram(model: Json) -> _core.Vocabulary:
    _check_size(model["vocab"])
    if model.get("unk_id") is None:
        raise Foreign("model", "Unigram without an unknown token")
    return _core.Vocabulary.unigram(model["vocab"], model["unk_id"], model.get("byte_fallback", False))


def _read_bpe(model: Json) -> _core.Vocabulary:
    ids, unknown = model["vocab"], model.get("unk_token")
    _check_size(ids)
    _check_size(model["merges"])
    for setting in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(setting):
            raise Foreign("model", f"BPE with {setting}={model[setting]!r}")
    if sorted(ids.values()) != list(range(len(ids))):
        raise Foreign("model", "BPE whose ids have gaps or repeats")
    if unknown is not None and unknown not in ids:
        raise Foreign("model", f"BPE that lacks its unknown token {unknown!r}")
    switches = (model.get(name) or False for name in ("byte_fallback", "fuse_unk", "ignore_merges"))
    vocabulary = _core.Vocabulary.bpe(sorted(ids, key=ids.get), model["merges"], ids.get(unknown, -1), *switches)
    if vocabulary.merges_stand_ins:
        raise Foreign("model", "BPE that merges its unknown token or its byte tokens")
    return vocabulary


def _check_size(items: Any) -> None:
    if len(items) > _MOST_TOKENS:
        raise Foreign("model", f"one of over {_MOST_TOKENS:,} tokens or merges")


def read_pipeline(steps: Json, vocabulary: _core.Vocabulary) -> Pipeline:
    """`steps` are as the library writes them. Raises `Foreign` for a part that the core does not have."""
    normalizer = tuple(step for part in _parts(steps["normalizer"], "normalizers") for step in _read_step(part))
    pipeline = _read_words(steps["pre_tokenizer"], normalizer)
    if pipeline.words == "pattern" and (vocabulary.is_unigram or vocabulary.byte_fallback):
        raise Foreign("model", "Unigram over bytes" if vocabulary.is_unigram else "byte-level BPE with byte_fallback")
    if pipeline.words != "pattern" and vocabulary.token_to_id(_SIGN) is None:
        raise Foreign("vocabulary", f"one without {_SIGN!r}")
    if pipeline.prefix == "first" and any(step.kind == "Precompiled" for step in normalizer):
        # The library finds the first word by its offset, which it gets wrong after such a map has removed a character.
        raise Foreign("pre_tokenizer", 'Metaspace with prepend_scheme="first", after a precompiled normalizer')
    return pipeline


def check_offsets(steps: Json) -> None:
    """Raises `Foreign` where the core would give the library's tokens, but not its offsets."""
    if sum(step.get("trim_offsets", False) for step in _parts(steps["post_processor"], "processors")) > 1:
        raise Foreign("post_processor", "one that trims offsets twice")


def read_decoder(decoder: Json | None) -> Reading | None:
    match _parts(decoder, "decoders"):
        case [{"type": "ByteLevel"}]:
            return Reading("bytes")
        case [{"type": "Metaspace", "replacement": "▁", "prepend_scheme": prefix}]:
            return Reading("signs", prefix != "never")
        case [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            *last,
        ] if last in ([], [{"type": "Strip", "content": " ", "start": 1, "stop": 0}]):
            return Reading("signs_and_bytes", bool(last))
    return None


def _parts(step: Json | None, key: str) -> list[Json]:
    if step is None or step["type"] != "Sequence":
        return [step] if step else []
    return [part for inner in step[key] for part in _parts(inner, key)]


def _read_step(part: Json) -> list[Step]:
    match part:
        case {"type": "NFC" | "NFD" | "NFKC" | "NFKD" | "StripAccents" | "Lowercase" as kind}:
            return [Step(kind)]
        case {"type": "Precompiled", "precompiled_charsmap": str(table)}:
            return [Step("Precompiled", base64.b64decode(table))]
        case {"type": "Replace", "pattern": {"String": literal}, "content": content} if literal:
            return [Step("literal", literal.encode(), content)]
        case {"type": "Replace", "pattern": {"Regex": regex}, "content": content} if regex in REPLACED:
            return [Step(REPLACED[regex], content=content)]
        case {"type": "Strip", "strip_left": left, "strip_right": right}:
            return [Step("first_blanks")] * left + [Step("last_blanks")] * right
        case {"type": "Prepend", "prepend": content} if content:
            return [Step("start", content=content)]
    raise Foreign("normalizer", part)


def _read_words(splitter: Json | None, normalizer: tuple[Step, ...]) -> Pipeline:
    parts = _parts(splitter, "pretokenizers")
    has_prefix = parts[:1] == [_PREFIX_SPACE] and len(parts) == 3
    match parts[has_prefix:]:
        case [{"type": "ByteLevel", "use_regex": True, "add_prefix_space": prefix}]:
            return Pipeline(normalizer, "pattern", "always" if prefix else "never")
        case [
            {"type": "Split", "pattern": {"Regex": regex}} as split,
            {"type": "ByteLevel", "use_regex": False, "add_prefix_space": False},
        ] if regex in PATTERNS and (split["behavior"], split["invert"]) in (("Isolated", False), ("Removed", True)):
            return Pipeline(normalizer, "pattern", "always" if has_prefix else "never", PATTERNS[regex])
        case [{"type": "Metaspace", "replacement": "▁", "prepend_scheme": prefix, "split": split}, *rest] if (
            not has_prefix and _are_idle(rest)
        ):
            return Pipeline(normalizer, "spaces" if split else "whole", prefix)
        case [
            {"type": "WhitespaceSplit"},
            {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True},
        ] if not has_prefix:
            return Pipeline(normalizer, "blanks", "always")
        case _ if normalizer[-1:] == (Step("literal", b" ", _SIGN),) and _are_idle(parts):
            return Pipeline(normalizer, "whole")
    raise Foreign("pre_tokenizer", splitter)


def _are_idle(parts: list[Json]) -> bool:
    """Gemma splits at spaces after it has replaced them all."""
    return all(part["type"] == "Split" and part["pattern"] == {"String": " "} and not part["invert"] for part in parts)
