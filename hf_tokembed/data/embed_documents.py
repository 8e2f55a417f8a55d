"""For `embed`: whole texts as tokens and tags, the same from our tokenizers and from stock ones."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

from hf_tokembed.errors import RowTypeError, RowValueError, check_choice, rows_counted_from
from hf_tokembed.models.config import TokEmbedConfig
from hf_tokembed.models.tags import tags_of
from hf_tokembed.tokenization.options import ON_BAD_TAGS
from hf_tokembed.tokenization.spans import as_tags, read_spans

Tag = tuple[int, int, str]  # character start, character end, name

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass
class Document:
    """One text, uncut. Positions count every token, those that the tokenizer puts around the text included."""

    row: int
    text: str
    ids: np.ndarray  # [tokens]
    offsets: np.ndarray  # [tokens, 2], in characters
    body: range  # the positions between [CLS] and [SEP], or their like
    plain: np.ndarray  # the positions in the body that are not tag tokens
    words: np.ndarray | None  # [tokens] word numbers, -1 for none
    tags: list[Tag]
    tag_tokens: bool  # whether the tags are among the tokens

    def tag_positions(self) -> list[int]:
        return np.setdiff1d(np.arange(self.body.start, self.body.stop), self.plain, assume_unique=True).tolist()

    def tag_ranges(self) -> np.ndarray:
        """[tags, 2]: for each tag, the range within `plain` of the tokens that overlap it."""
        chars = np.array([tag[:2] for tag in self.tags], dtype=np.int64).reshape(-1, 2)
        starts, ends = np.maximum.accumulate(self.offsets[self.plain]).T
        first, last = ends.searchsorted(chars[:, 0], "right"), starts.searchsorted(chars[:, 1])
        return np.stack([first, np.where(chars[:, 0] < chars[:, 1], np.maximum(first, last), first)], 1)


class DocumentReader:
    """Tokenizes texts for a model with this `config` (None for a stock model) and a table of `rows`."""

    def __init__(
        self,
        tokenizer: Any,
        config: TokEmbedConfig | None,
        rows: int,
        *,
        tag_tokens: bool | None,
        on_bad_tags: str | None,
    ) -> None:
        if not isinstance(tokenizer, PreTrainedTokenizerBase) or not tokenizer.is_fast:
            raise TypeError(
                f"embed needs a tokenizer that gives offsets, ours or a fast stock one; got {type(tokenizer).__name__}."
            )
        if on_bad_tags is not None:
            check_choice("on_bad_tags", on_bad_tags, ON_BAD_TAGS)
        if config is not None:
            config._check_same_tags(tokenizer)
        self.tokenizer: Any = tokenizer
        self.rows = rows
        self.on_bad_tags = on_bad_tags
        self.tag_ids = tags_of(tokenizer, () if config is None else config.tag_ids)
        # The model's own, where it has one: the windows must count segments as the model does.
        own_separator = None if config is None else config.sep_token_id
        self.sep_id: int | None = tokenizer.sep_token_id if own_separator is None else own_separator
        self.parses_tags = bool(getattr(tokenizer, "tag_ids", None))
        self._names = {id_: name for name, pair in self.tag_ids.items() for id_ in pair}
        has_rows = all(id_ < rows for id_ in self._names)
        self.tag_tokens = has_rows if tag_tokens is None else tag_tokens
        if self.tag_tokens and not has_rows:
            raise ValueError(
                "The model has no rows for the tag tokens. Leave tag_tokens unset, or call "
                "tokenizer.add_tags(names, model=model) and train it."
            )
        if self.tag_ids and not self.parses_tags and (not self.tag_tokens or on_bad_tags == "repair"):
            raise ValueError(
                "A stock tokenizer cannot take tags out of a text, as tag_tokens=False and on_bad_tags='repair' "
                "would need. Give plain text with char_spans=, or use one of hf_tokembed's tokenizers."
            )

    def read(self, texts: list[Any], char_spans: list[Any] | None, first_row: int, *, words: bool) -> list[Document]:
        texts = [_checked_text(text, row) for row, text in enumerate(texts, first_row)]
        tags = None
        if char_spans is not None:
            pairs = enumerate(zip(texts, char_spans, strict=True), first_row)
            tags = [self._checked_spans(spans, len(text), row) for row, (text, spans) in pairs]
        options: dict[str, Any] = {}
        with rows_counted_from(first_row):
            if self.parses_tags:
                options = {"tag_tokens": self.tag_tokens, "on_bad_tags": self.on_bad_tags, "char_spans": tags}
                if tags is None:
                    tags = self.tokenizer._spans(texts, on_bad_tags=self.on_bad_tags)
            batch = self.tokenizer(
                texts,
                padding=False,
                truncation=False,
                return_offsets_mapping=True,
                return_special_tokens_mask=True,
                return_attention_mask=False,
                return_token_type_ids=False,
                verbose=False,
                **options,
            )

        documents = []
        tag_tokens = self.tag_tokens and (self.parses_tags or char_spans is None)
        for index, text in enumerate(texts):
            document = self._document(batch, index, text, first_row + index, words=words, tag_tokens=tag_tokens)
            if tags is not None:
                document.tags = tags[index]
            elif self.tag_ids:
                document.tags = self._tags_from_tokens(document)
            documents.append(document)
        return documents

    def pair_tag_tokens(self, document: Document) -> list[tuple[int, int]]:
        """The positions of each opener and its closer, in opener order. An unclosed tag ends with the body."""
        closers: dict[int, int] = {}
        open_tags: dict[str, list[int]] = defaultdict(list)
        for position in document.tag_positions():
            name = self._names[document.ids[position]]
            if document.ids[position] == self.tag_ids[name][0]:
                open_tags[name].append(position)
                closers[position] = document.body.stop
            elif open_tags[name]:
                closers[open_tags[name].pop()] = position
        return list(closers.items())

    def _document(self, batch: Any, index: int, text: str, row: int, *, words: bool, tag_tokens: bool) -> Document:
        ids = np.array(batch["input_ids"][index], dtype=np.int64)
        if ids.max(initial=0) >= self.rows:
            token = self.tokenizer.convert_ids_to_tokens(int(ids.max()))
            problem = f"{token!r} has id {ids.max()}, but the model has {self.rows} token rows."
            raise RowValueError(row, f"{problem} Use the model's own tokenizer, or grow the model.")
        is_tag = np.isin(ids, list(self._names)) if tag_tokens else np.zeros(len(ids), dtype=bool)
        from_text = np.flatnonzero(is_tag | np.equal(batch["special_tokens_mask"][index], 0))
        return Document(
            row=row,
            text=text,
            ids=ids,
            offsets=np.array(batch["offset_mapping"][index], dtype=np.int64).reshape(-1, 2),
            body=range(from_text[0], from_text[-1] + 1) if len(from_text) else range(0),
            plain=from_text[~is_tag[from_text]],
            words=np.array([-1 if word is None else word for word in batch.word_ids(index)]) if words else None,
            tags=[],
            tag_tokens=tag_tokens,
        )

    def _tags_from_tokens(self, document: Document) -> list[Tag]:
        """The tags of a stock tokenizer, to which `<X>` and `</X>` are only two added tokens."""
        pairs, offsets = self.pair_tag_tokens(document), document.offsets.tolist()
        paired = {position for pair in pairs if pair[1] != document.body.stop for position in pair}
        bad = set(document.tag_positions()) - paired
        if bad and self.on_bad_tags != "keep":
            start, end = offsets[min(bad)]
            problem = f"{document.text[start:end]} at position {start} lacks its partner."
            raise RowValueError(document.row, f"{problem} Mend the text, or pass on_bad_tags='keep'.")
        return [
            (offsets[a][1], offsets[b][0] if b in paired else len(document.text), self._names[document.ids[a]])
            for a, b in pairs
        ]

    def _checked_spans(self, spans: Any, length: int, row: int) -> list[Tag]:
        """Without declared tags the spans only say what to pool, so any label will do."""
        names = list(self.tag_ids)
        with rows_counted_from(row):
            read = read_spans("char_spans", [spans])
            labels = [names[ids.only] for ids in as_tags(read, names).ids] if names else list(map(str, read.labels))
        tags = []
        for start, end, label, _ in read.table.tolist():
            if not 0 <= start <= end <= length:
                problem = f"the span ({start}, {end}) does not fit a text of {length} characters."
                raise RowValueError(row, f"{problem} Give 0 <= start <= end <= {length}.")
            tags.append((start, end, labels[label]))
        return tags


def _checked_text(text: object, row: int) -> str:
    if not isinstance(text, str):
        raise RowTypeError(row, f"the text is {text!r:.80}, not a string. Drop it, or use an empty string.")
    # Neither stock tokenizers nor Arrow take a lone surrogate. Its replacement keeps the offsets.
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
