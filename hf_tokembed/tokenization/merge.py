"""Merge another vocabulary into a tokenizer as real pieces, and grow its model to match."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_tokembed.tokenization.character import CharacterTokenizer
from hf_tokembed.tokenization.spec import WordPieceModel
from hf_tokembed.tokenization.tokenizer import Tokenizer
from hf_tokembed.tokenization.vocab_checks import warn_of_other_marks
from hf_tokembed.tokenization.wordpiece import WordPieceTokenizer
from hf_tokembed.vocab import Vocab


@dataclass(frozen=True, repr=False)
class MergeReport:
    """What `merge_vocab` did with each token of the other vocabulary."""

    added: dict[str, int]
    """Each new piece and its id."""
    id_map: dict[int, int]
    """The other vocabulary's ids -> ours, for every token that was not skipped."""
    skipped: dict[str, str]
    """Each token left out, and why it could never match."""

    def __repr__(self) -> str:
        known = len(self.id_map) - len(self.added)
        return f"MergeReport({len(self.added)} added, {known} already known, {len(self.skipped)} skipped)"


def merge_vocab(tokenizer: Tokenizer, other: Any, model: Any = None) -> MergeReport:
    """Add the unseen tokens of `other` to `tokenizer`, in place, after its highest id. No id moves.

    `other` is a tokenizer, a `Vocab` or other mapping, a list of tokens, or the path of a vocabulary file or of a
    saved tokenizer. With `model`, its tables grow, and each new row starts at the mean of the pieces that its token
    used to split into. A merge that fails changes neither the tokenizer nor the model.

    The input table, an untied output table and the output bias grow, after any spare rows are used. Where no unknown
    token is in use, a new character's row is drawn at random, with the table's mean and covariance. The saved tokenizer
    gives the same ids in stock `BertTokenizer`.
    """
    if not isinstance(tokenizer, WordPieceTokenizer | CharacterTokenizer):
        raise TypeError(
            f"merge_vocab cannot change a {type(tokenizer).__name__}. "
            "Load the tokenizer with hf_tokembed.WordPieceTokenizer or CharacterTokenizer."
        )
    pieces: Vocab = tokenizer._pieces
    if model is not None:
        _check_model(model, tokenizer)
    other = _read(other)
    if isinstance(tokenizer._spec.model, WordPieceModel):
        warn_of_other_marks(other, tokenizer._spec.model.prefix)
    report = _plan(tokenizer, other)
    merged = Vocab({**dict(pieces.items()), **report.added})
    # Taken before the new pieces exist, or each would split into itself.
    sources = {} if model is None else _old_pieces(tokenizer, report.added)
    before = tokenizer._spec
    try:
        if report.added:
            tokenizer._set_pieces(merged)
        if model is not None:
            from hf_tokembed.grow import grow

            grow(model, len(tokenizer), sources)
    except BaseException:
        tokenizer._spec = before
        raise
    return report


def _check_model(model: Any, tokenizer: WordPieceTokenizer | CharacterTokenizer) -> None:
    from hf_tokembed.grow import table_size, unwrapped  # which loads torch

    if table_size(model) < (needed := tokenizer._pieces.size):
        raise ValueError(
            f"The model has {table_size(model)} token rows, but the tokenizer's pieces already need {needed}. "
            "Give the model that goes with this tokenizer, and pass model= to every merge."
        )
    # Growing would give rows to tags that the model does not know, and it would then read them as plain tokens.
    if hasattr(config := unwrapped(model).config, "_check_same_tags"):
        config._check_same_tags(tokenizer)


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


def _plan(tokenizer: WordPieceTokenizer | CharacterTokenizer, other: Vocab) -> MergeReport:
    known = {**dict(tokenizer._pieces.items()), **tokenizer.get_added_vocab()}
    first_id = len(tokenizer)
    report = MergeReport(added={}, id_map={}, skipped={})
    for token, their_id in other.items():
        if token in known:
            report.id_map[their_id] = known[token]
        elif reason := tokenizer._unmatchable(token):
            report.skipped[token] = reason
        else:
            report.id_map[their_id] = report.added[token] = first_id + len(report.added)
    return report


def _old_pieces(tokenizer: WordPieceTokenizer | CharacterTokenizer, added: dict[str, int]) -> dict[int, list[int]]:
    """For each new id, the ids that its token gives now: its pieces, else the unknown token if that is in use."""
    spec = tokenizer._spec
    unknown = [] if spec.model.unknown is None else [spec.unknown_id]
    return {row: tokenizer._split_piece(token) or unknown for token, row in added.items()}
