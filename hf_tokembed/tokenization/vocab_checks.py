"""Warnings about a vocabulary that loads, but can hardly be what was meant. None of them changes an id."""

import json
import re
import warnings
from collections.abc import Iterable, Mapping
from itertools import islice, zip_longest
from pathlib import Path

from hf_tokembed.tokenization import backend
from hf_tokembed.tokenization.spec import Added, Spec, WordPieceModel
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


def _sample(pieces: Vocab) -> list[str]:
    return [token for token in islice(pieces, 0, None, len(pieces) // _SAMPLE + 1) if not _RESERVED.fullmatch(token)]


def warn_of_other_marks(pieces: Vocab, prefix: str) -> bool:
    """A stray `▁` or `Ġ` is ordinary text, so marks count only where they are common, and commoner than our own."""
    sample = _sample(pieces)
    continuing = sum(token.startswith(prefix) for token in sample) if prefix else 0
    for scheme, mark in _MARKS.items():
        marked = [token for token in sample if mark.match(token)]
        if len(marked) > max(continuing, len(sample) // 20):
            warnings.warn(
                f"Tokens such as {marked[0]!r:.40} carry the word marks of {scheme}, another scheme than WordPiece, so "
                f"ordinary text never matches them. Drop the marks and put {prefix} before each piece that continues "
                "a word, or open the tokenizer that they belong to with hf_tokembed.load_tokenizer.",
                stacklevel=3,
            )
            return True
    return False


def warn_of_missing_specials(pieces: Vocab, missing: Mapping[str, str]) -> None:
    """`missing` holds the special tokens that were taken by default, and are not among the pieces."""
    if not missing:
        return
    spelt = {token.lower(): token for token in pieces if token.endswith((">", "]"))}
    found = {role: next((spelt[t] for t in _OTHER_SPELLINGS[role] if t in spelt), None) for role in missing}
    if "unk_token" in found:  # the one that cannot be done without
        found["unk_token"] = found["unk_token"] or missing["unk_token"]
    warnings.warn(
        f"The vocabulary lacks {', '.join(missing.values())}. Each gets a new id, which a model trained with this "
        f"vocabulary has never seen. Pass {', '.join(f'{role}={token!r}' for role, token in found.items())}; "
        "or, where you do want the new id, pass the missing token itself.",
        stacklevel=3,
    )


def warn_of_lost_words(spec: Spec, defaults: Mapping[str, str]) -> None:
    """`defaults` maps each argument that was left unset to its field of the model.

    A cased English vocabulary has capitals in about a third of its words, so a fifth is enough.
    """
    model = spec.model
    assert isinstance(model, WordPieceModel)
    words = [t for t in _sample(spec.pieces) if t not in spec.added_ids and not t.startswith(model.prefix)]
    for argument, field in defaults.items():
        is_on = model.strips_accents if field == "strip_accents" else getattr(model, field)
        normalize = backend.normalizer(WordPieceModel(**_NO_CHANGE | {field: is_on}))  # type: ignore[arg-type]
        lost = [word for word in words if normalize(word).strip() != word.strip()]
        if len(lost) > len(words) / 5:
            warnings.warn(
                f"{'Most' if len(lost) > len(words) / 2 else 'Much'} of the vocabulary can never match: {argument} is "
                f"on by default, and changes text such as {max(lost, key=len)!r:.40} before it is looked up. "
                f"Pass {argument}=False, or {argument}=True if that is meant.",
                stacklevel=3,
            )


def warn_of_long_tokens(spec: Spec) -> None:
    sample = [token for token in _sample(spec.pieces) if token not in spec.added_ids]
    lost = [token for token in sample if len(token) > 1]
    if len(lost) > len(sample) / 2:
        warnings.warn(
            f"Most of the vocabulary can never match: tokens such as {lost[0]!r:.40} are more than one character. "
            "Give single characters, or use WordPieceTokenizer.",
            stacklevel=3,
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
