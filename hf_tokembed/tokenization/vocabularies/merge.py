"""Merge another vocabulary into a tokenizer as real pieces, and grow its model to match."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers

from hf_tokembed.tokenization.base import BaseTokenizer, set_spec, spec_of
from hf_tokembed.tokenization.engine.document import normalizer
from hf_tokembed.tokenization.engine.spec import LibraryModel, Spec, WordPieceModel
from hf_tokembed.tokenization.vocabularies.vocab_checks import other_marks
from hf_tokembed.vocab import Vocab


@dataclass(frozen=True, repr=False)
class MergeReport:
    """What `merge_vocab` did with each token of the other vocabulary."""

    added: dict[str, int]
    """Each new token, with its id."""
    id_map: dict[int, int]
    """For every token that was not skipped, a map from its id in the other vocabulary to its id in ours."""
    skipped: dict[str, str]
    """Each token that was left out, with the reason why the tokenizer could never produce it."""

    def __repr__(self) -> str:
        known = len(self.id_map) - len(self.added)
        return f"MergeReport({len(self.added)} added, {known} already known, {len(self.skipped)} skipped)"


def merge_vocab(tokenizer: BaseTokenizer, other: Any, model: Any = None) -> MergeReport:
    """Add the tokens of another vocabulary to `tokenizer`, in place, and return a `MergeReport`.

    New tokens get ids after the highest one, so no existing id changes. If the merge fails, neither the tokenizer nor
    the model is changed. A saved WordPiece tokenizer gives the same ids in transformers' own `BertTokenizer`.

    Args:
        tokenizer: A `WordPieceTokenizer` or a `CharacterTokenizer`.
        other: A tokenizer, a `Vocab` or another mapping, a list of tokens, or the path of a vocabulary file or of a
            saved tokenizer.
        model: A model that should grow with the tokenizer. Its input table, an untied output table and the output bias
            grow once any spare rows are used up. Each new row starts at the mean of the tokens that the new token used
            to be split into. If a character tokenizer uses no unknown token, a new character's row is drawn at random,
            with the table's mean and covariance.
    """
    if not isinstance(tokenizer, BaseTokenizer) or isinstance(spec_of(tokenizer).model, LibraryModel):
        raise TypeError(
            f"merge_vocab cannot change a {type(tokenizer).__name__}. It extends only a WordPieceTokenizer, which "
            "hf_tokembed.load_tokenizer gives for a model such as BERT, or a CharacterTokenizer. For a BPE or Unigram "
            "tokenizer, use add_tokens."
        )
    spec = spec_of(tokenizer)
    if model is not None:
        from hf_tokembed import grow  # which loads torch

        grow.check_fits(model, tokenizer, spec.pieces.size)
    other = _read(other)
    if isinstance(spec.model, WordPieceModel) and (fault := other_marks(other, spec.model.prefix)):
        raise ValueError(fault)
    report = _plan(spec, other)
    merged = Vocab({**dict(spec.pieces.items()), **report.added})
    try:
        if report.added:
            set_spec(tokenizer, spec.with_pieces(merged))
        if model is not None:
            grow.grow(model, len(tokenizer), {id: _old_ids(spec, token) for token, id in report.added.items()})
    except BaseException:
        set_spec(tokenizer, spec)
        raise
    return report


def _read(other: Any) -> Vocab:
    if hasattr(other, "get_vocab"):
        return Vocab(other.get_vocab())
    if not isinstance(other, str | os.PathLike):
        return Vocab(other)
    path = Path(other)
    for file in (path / "tokenizer.json", path / "vocab.txt", path / "vocab.json", path):
        if file.exists():
            return Vocab.from_file(file)
    raise FileNotFoundError(
        f"There is no file or folder {str(path)!r}. For one token pass a list, and for a hub name its loaded tokenizer."
    )


def _plan(spec: Spec, other: Vocab) -> MergeReport:
    known = {**dict(spec.pieces.items()), **spec.added_ids}
    report = MergeReport(added={}, id_map={}, skipped={})
    for token, their_id in other.items():
        if token in known:
            report.id_map[their_id] = known[token]
        elif reason := _unmatchable(spec, token):
            report.skipped[token] = reason
        else:
            report.id_map[their_id] = report.added[token] = spec.size + len(report.added)
    return report


def _unmatchable(spec: Spec, token: str) -> str | None:
    """Why no text could ever give this piece, or None if some could."""
    model = spec.model
    if not isinstance(model, WordPieceModel):
        return None if len(token) == 1 else "it is not one character"
    word = token.removeprefix(model.prefix) or token
    words = _words_in(normalized := normalizer(model)(word))
    if normalized.strip() != word:
        return f"the normaliser turns it into {normalized!r}" if word.strip() else "it is blank"
    if words != [word]:
        return "text is split at its spaces or punctuation first" if word else "it is blank"
    if word != token and len(_words_in(normalizer(model)(f"a{word}"))) > 1:
        return "it is a word of its own, so it never continues one"
    if len(word) + (word != token) > model.max_word_length:
        return f"words of over {model.max_word_length} characters are unknown"
    return None


def _words_in(normalized: str) -> list[str]:
    return [word for word, _ in tokenizers.pre_tokenizers.BertPreTokenizer().pre_tokenize_str(normalized)]


def _old_ids(spec: Spec, token: str) -> list[int]:
    """The ids that a new piece gave before: its longest-match pieces, else the unknown token if that is in use."""
    unknown = [] if spec.model.unknown is None else [spec.unknown_id]
    if not isinstance(spec.model, WordPieceModel):
        return unknown
    prefix = spec.model.prefix
    rest = token.removeprefix(prefix) or token
    mark, ids = prefix if rest != token else "", []
    while rest:
        end = next((end for end in range(len(rest), 0, -1) if mark + rest[:end] in spec.pieces), None)
        if end is None:
            return unknown
        ids.append(spec.pieces[mark + rest[:end]])
        mark, rest = prefix, rest[end:]
    return ids
