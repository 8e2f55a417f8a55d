"""Refuses a vocabulary that can hardly be what was meant, and warns where a folder has more to say than was read."""

import json
import re
import warnings
from collections.abc import Container, Iterable, Mapping
from itertools import islice, zip_longest
from pathlib import Path

from hf_tokembed.tokenization.engine.document import normalizer
from hf_tokembed.tokenization.engine.spec import Added, Spec, WordPieceModel
from hf_tokembed.vocab import Vocab
from hf_tokembed.vocab_files import read_vocab_file

_SAMPLE = 256  # Checking every token would take longer than loading them.
_RESERVED = re.compile(r"\[.+\]|<.+>")
_MARKS = {
    "SentencePiece": re.compile(r"▁[^▁]"),
    "byte-level BPE": re.compile(r"Ġ."),
    "BPE": re.compile(r".+(@@|</w>)$"),
}
_OTHER_SPELLINGS = {
    "pad_token": ("<pad>", "[pad]"),
    "unk_token": ("<unk>", "[unk]", "<oov>"),
    "cls_token": ("<cls>", "[cls]", "<s>", "<bos>", "[bos]"),
    "sep_token": ("<sep>", "[sep]", "</s>", "<eos>", "[eos]"),
    "mask_token": ("<mask>", "[mask]"),
}
_NO_CHANGE = dict.fromkeys(("clean_text", "pad_chinese", "strip_accents", "lower_case"), False)


def _sample(pieces: Vocab, added: Container[str] = ()) -> list[str]:
    """Some of the ordinary pieces."""
    tokens = islice(pieces, 0, None, len(pieces) // _SAMPLE + 1)
    return [token for token in tokens if token not in added and not _RESERVED.fullmatch(token)]


def check_word_pieces(spec: Spec, assumed: Mapping[str, str], unset: Mapping[str, str], of_checkpoint: bool) -> None:
    """Refuse pieces that BERT's defaults do not suit.

    `assumed` has the special tokens that nobody named, and `unset` maps each such switch to its field of the model.
    A checkpoint must give AutoTokenizer's ids, on which its model may well have been trained, so it gets a warning.
    """
    assert isinstance(spec.model, WordPieceModel)
    fault = (
        other_marks(spec.pieces, spec.model.prefix)
        or _other_spellings(spec.pieces, assumed)
        or _lost_words(_sample(spec.pieces, spec.added_ids), spec.model, unset)
    )
    if fault and not of_checkpoint:
        raise ValueError(fault)
    if fault:
        warnings.warn(
            f"This checkpoint is read as AutoTokenizer reads it, which may not be what its author meant. {fault}",
            stacklevel=3,
        )


def other_marks(pieces: Vocab, prefix: str) -> str | None:
    """A stray `▁` or `Ġ` is ordinary text, so marks count only where they are common, and commoner than our own."""
    sample = _sample(pieces)
    continuing = sum(token.startswith(prefix) for token in sample) if prefix else 0
    for scheme, mark in _MARKS.items():
        marked = [token for token in sample if mark.match(token)]
        if len(marked) > max(continuing, len(sample) // 20):
            return (
                f"Tokens such as {marked[0]!r:.40} carry the word marks of {scheme}, another scheme than WordPiece, "
                f"so ordinary text never matches them. Drop the marks and put {prefix} before each token that "
                "continues a word, or open the tokenizer that they belong to with hf_tokembed.load_tokenizer."
            )
    return None


def _other_spellings(pieces: Vocab, assumed: Mapping[str, str]) -> str | None:
    missing = [role for role, token in assumed.items() if token not in pieces]
    spelt = {token.lower(): token for token in pieces if token.endswith((">", "]"))} if missing else {}
    found = {role: spelt[token] for role in missing for token in reversed(_OTHER_SPELLINGS[role]) if token in spelt}
    if not found:
        return None
    return (
        f"The vocabulary lacks {', '.join(assumed[role] for role in found)}, and seems to have them in another "
        f"spelling. Pass {', '.join(f'{role}={token!r}' for role, token in found.items())}. To add the missing ones "
        "as new tokens, which no model of this vocabulary has seen, pass them instead."
    )


def _lost_words(sample: list[str], model: WordPieceModel, unset: Mapping[str, str]) -> str | None:
    """A cased English vocabulary has capitals in about a third of its words, so a fifth is enough."""
    words = [token for token in sample if not token.startswith(model.prefix)]
    for argument, field in unset.items():
        is_on = model.strips_accents if field == "strip_accents" else getattr(model, field)
        normalize = normalizer(WordPieceModel(**_NO_CHANGE | {field: is_on}))  # type: ignore[arg-type]
        lost = [word for word in words if normalize(word).strip() != word.strip()]
        if len(lost) > len(words) / 5:
            return (
                f"{'Most' if len(lost) > len(words) / 2 else 'Much'} of the vocabulary can never match: {argument} is "
                f"on by default, and changes text such as {max(lost, key=len)!r:.40} before it is looked up. "
                f"Pass {argument}=False, or {argument}=True if that is meant, or set it in tokenizer_config.json."
            )
    return None


def check_single_characters(spec: Spec) -> None:
    sample = _sample(spec.pieces, spec.added_ids)
    lost = [token for token in sample if len(token) > 1]
    if len(lost) > len(sample) / 2:
        raise ValueError(
            f"Most of the vocabulary can never match: tokens such as {lost[0]!r:.40} are more than one character. "
            "Give single characters, or use WordPieceTokenizer."
        )


def warn_of_lost_tags(spec: Spec) -> None:
    """Of a tag, tokenizer.json holds only the two tokens, with flags that transformers gives no token by default."""
    plain = [token.content for token in spec.added if token == Added(token.content, token.id)]
    closers = {token[2:-1] for token in plain if token.startswith("</")}
    names = [token[1:-1] for token in plain if token[1:-1] in closers and token == f"<{token[1:-1]}>"]
    if names:
        warnings.warn(
            f"<{names[0]}> and </{names[0]}> are plain tokens here, because tags are declared in tokenizer_config.json "
            f"and it was not read. Give from_pretrained the whole folder, or call add_tags({names!r:.200}).",
            stacklevel=3,
        )


def warn_if_lines_differ(path: str, written: Iterable[str], spec: Spec) -> None:
    """Compare a vocab.txt with the lines that `spec`, from the tokenizer.json beside it, would be `written` as."""
    try:
        lines = list(read_vocab_file(path, "lines"))
    except ValueError:  # the folder still loads, since this file is not used
        lines = []
    if lines == list(spec.pieces):
        return
    for id, (line, expected) in enumerate(zip_longest(map(str.rstrip, lines), written, fillvalue="")):
        token = spec.pieces.token(id) or spec.added_contents.get(id)
        # A repeated or blank line leaves a gap in the ids.
        if line != expected and (line != token.rstrip() if token else line and line not in spec.pieces):
            _warn_ignored(path, f"at line {id + 1}", "WordPieceTokenizer(vocab_file=...)")
            return


def warn_if_json_differs(path: Path, pieces: Vocab) -> None:
    try:
        agrees = json.loads(path.read_bytes()) == dict(pieces.items())
    except FileNotFoundError:
        agrees = True
    except ValueError:
        agrees = False
    if not agrees:
        _warn_ignored(str(path), "on the tokens", "CharacterTokenizer(Vocab.from_file(...))")


def _warn_ignored(path: str, where: str, call: str) -> None:
    warnings.warn(
        f"{path} and tokenizer.json disagree {where}, and only tokenizer.json is used. Add tokens with merge_vocab "
        f"and save again, or build a tokenizer from this file alone with {call}.",
        stacklevel=4,
    )
