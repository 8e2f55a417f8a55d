"""Token vectors plus a vector for the segment and one for each open tag."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from hf_tokembed.errors import check_whole
from hf_tokembed.layers import marks

# With more tag names than this, finding those that a batch uses costs less than counting them all.
_FEW_TAGS = 32


class SegmentTagEmbedding(nn.Module):
    """An embedding layer that also tells each token which segment it is in, and which tags surround it.

    The output at position t is `scale * E[id[t]] + S[segment[t]]`, plus `E[opener]` for each tag that is open there.
    `E` is the table `token_embeddings`, and `S` is the table `segment_embeddings`. No tag vector is added to a tag's
    own tokens. Padding is in segment 0 and in no tag.

    An id outside the table, a negative segment or a bad span raises a `ValueError` that names the row. On an
    accelerator, that check makes the host wait, so it runs only on calls 1, 2, 4, 8 and so on. In the other calls, such
    a fault fails an assertion on the device. A layer with more than 32 tag names does wait on every call outside a
    traced graph, because it looks up which of the names occur in the batch.

    Args:
        embedding_dim: The width of the vectors.
        vocab_size: The number of rows in `E`. If you leave it out, pass a table of your own to `forward`.
        tag_ids: The ids of each tag's opener and closer, as pairs.
        sep_token_id: The id of the separator between two segments. Without it, every token is in segment 0.
        sep_count: How many separators it takes to start a new segment.
        pad_token_id: The id that marks padding in a call without `attention_mask`, unless it is also the separator.
        scale: A factor for each token's own embedding. It does not apply to tag vectors.
        max_segments: The number of rows in `S`. Later segments share the last row, and 0 switches them off.
    """

    # On the class, so that a layer which was pickled without them has them too.
    sep_count = 1
    _calls = 0  # Those off the CPU.

    def __init__(
        self,
        *,
        embedding_dim: int,
        vocab_size: int | None = None,
        tag_ids: Iterable[Sequence[int]] = (),
        sep_token_id: int | None = None,
        sep_count: int = 1,
        pad_token_id: int | None = None,
        scale: float = 1.0,
        max_segments: int = 16,
    ) -> None:
        super().__init__()
        self.embedding_dim = check_whole("embedding_dim", embedding_dim, 1)
        self.max_segments = check_whole("max_segments", max_segments)
        if vocab_size is not None:
            vocab_size = check_whole("vocab_size", vocab_size, 1)
        self.sep_token_id = None if sep_token_id is None else _token_id("sep_token_id", sep_token_id, vocab_size)
        self.sep_count = check_whole("sep_count", sep_count, 1)
        self.pad_token_id = None if pad_token_id is None else _token_id("pad_token_id", pad_token_id, vocab_size)
        # Not a buffer: transformers leaves a non-persistent buffer uninitialised when it loads a model around it.
        self.tag_ids = _tag_pairs(tag_ids, vocab_size, reserved=(sep_token_id, pad_token_id))
        if not isinstance(scale, int | float) or not math.isfinite(scale):
            raise ValueError(f"scale must be a finite number, got {scale!r}.")
        self.scale = float(scale)
        self.token_embeddings = None if vocab_size is None else nn.Embedding(vocab_size, embedding_dim)
        self.segment_embeddings = nn.Embedding(max_segments, embedding_dim) if max_segments else None

    def extra_repr(self) -> str:
        return f"{self.embedding_dim}, tags={len(self.tag_ids)}, sep_token_id={self.sep_token_id}, scale={self.scale}"

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        *,
        segment_ids: Tensor | None = None,
        tag_spans: Tensor | None = None,
        token_embeddings: Callable[[Tensor], Tensor] | None = None,
        counts: marks.Counts | None = None,
    ) -> Tensor:
        """Turn ids of shape [batch, length] into vectors of shape [batch, length, embedding_dim].

        Args:
            input_ids: The tokens' ids.
            attention_mask: A tensor of the same shape, which is 0 at padding.
            segment_ids: Each token's segment. It replaces the count of separators.
            tag_spans: A tensor of shape [batch, spans, 3], which replaces the tags that are written in the ids. Each
                span is `[start, end, opener id]`, where the end is exclusive. `[-1, -1, -1]` and `[0, 0, 0]` are
                padding.
            token_embeddings: A table to use as `E`. It is called as a module, so its own scaling, hooks and adapters
                apply. It is called once, on each row's ids followed by the openers' ids, so a hook on it sees those
                extra positions.
            counts: The result of `count`, which the model classes compute beforehand. Leave it out.
        """
        table = self.token_embeddings if token_embeddings is None else token_embeddings
        if table is None:
            raise ValueError("This layer has no token table. Pass token_embeddings=, or build it with vocab_size=.")
        if counts is None:
            counts = self.count(
                input_ids, attention_mask, segment_ids, tag_spans, getattr(table, "num_embeddings", None)
            )
        openers, uses = counts
        batch, length = input_ids.shape

        # Tokens and openers share one lookup, because each lookup's gradient is as large as the table.
        vectors = table(torch.cat([input_ids.long(), openers.to(input_ids.device).expand(batch, -1)], 1))
        if vectors.shape[-1] != self.embedding_dim:
            raise ValueError(f"The token table is {vectors.shape[-1]} wide, but embedding_dim is {self.embedding_dim}.")
        tokens, rows = vectors.split([length, openers.shape[0]], 1)  # [B, L, H], [B, T, H]
        if self.segment_embeddings is not None:
            rows = torch.cat([rows, self.segment_rows(input_ids.device).to(rows).expand(batch, -1, -1)], 1)

        # Both terms are one product: how often each position uses a row, times the rows.
        out = tokens.clone(memory_format=torch.contiguous_format) if self.scale == 1 else tokens * self.scale
        # In place, which also keeps autocast from rounding the token vectors: a plain lookup is not rounded either.
        return out.baddbmm_(uses.mT.to(out), rows)

    def count(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        segment_ids: Tensor | None,
        tag_spans: Tensor | None,
        table_size: int | None,
        starts: Tensor | None = None,
    ) -> marks.Counts:
        """Check the input, and count each position's tags and segment. `starts` marks the texts of packed rows."""
        marks.check_integers("input_ids", input_ids, ("batch", "length"))
        if not input_ids.is_cpu and marks.can_read(input_ids):
            self._calls += 1
        input_ids = input_ids.long()
        self._check_ids(input_ids, table_size)
        real = self.real_tokens(input_ids, attention_mask)
        tags = self._tags_to_count(input_ids, real, tag_spans)  # [T, 2]
        uses = marks.count_open_tags(input_ids, real, tags, tag_spans, starts)  # [B, T, L]
        uses = uses * marks.text_tokens(input_ids, real, tags)[:, None]
        if self.max_segments:
            if segment_ids is None:
                segment_ids = marks.count_segments(input_ids, real, self.sep_token_id, self.sep_count, starts)
            else:
                self._check_segments(segment_ids, real)
            segments = (segment_ids.long() * real).clamp(max=self.max_segments - 1)
            every_segment = torch.arange(self.max_segments, device=input_ids.device)
            uses = torch.cat([uses, segments[:, None] == every_segment[:, None]], 1)
        return marks.Counts(tags[:, 0], uses)

    def real_tokens(self, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
        """[B, L], false at padding."""
        pad_token_id = None if self.pad_token_id == self.sep_token_id else self.pad_token_id
        return marks.real_tokens(input_ids, attention_mask, pad_token_id)

    def segment_rows(self, device: torch.device) -> Tensor:
        """`S`, through a call of its module, so that adapters and offloading apply."""
        assert self.segment_embeddings is not None
        return self.segment_embeddings(torch.arange(self.max_segments, device=device))

    def may_read(self, input_ids: Tensor) -> bool:
        """Whether this call's values are read, to name a fault.

        Reading makes the host wait for an accelerator, so there it happens on calls 1, 2, 4, 8 and so on. A wrong
        set-up shows in those, and in the others the device stops at a fault by itself.
        """
        return marks.can_read(input_ids) and (input_ids.is_cpu or self._calls.bit_count() <= 1)

    def _tags_to_count(self, input_ids: Tensor, real: Tensor, tag_spans: Tensor | None) -> Tensor:
        tags = marks.constant(self.tag_ids, input_ids).view(len(self.tag_ids), 2)
        if tag_spans is not None:
            marks.check_tag_spans(tag_spans, real, tags, self.may_read(input_ids))
        if len(self.tag_ids) > _FEW_TAGS and marks.can_read(input_ids):
            present = input_ids if tag_spans is None else torch.cat([input_ids, tag_spans[..., 2].long()], 1)
            tags = tags[torch.isin(tags, present).any(-1)]
        return tags

    def _check_segments(self, segment_ids: Tensor, real: Tensor) -> None:
        marks.check_integers("segment_ids", segment_ids, tuple(real.shape))
        if fault := marks.first_fault((segment_ids < 0) & real, self.may_read(real), "A segment id is negative."):
            row, position = fault
            raise ValueError(
                f"Row {row} has the segment id {int(segment_ids[row, position])} at position {position}. "
                "Number the segments from 0."
            )

    def _check_ids(self, ids: Tensor, size: int | None) -> None:
        if size is None or not marks.can_read(ids):
            return
        if self.tag_ids and (highest := max(map(max, self.tag_ids))) >= size:
            raise ValueError(f"The tag id {highest} is outside the token table of {size} rows. Use a larger table.")
        outside = (ids < 0) | (ids >= size)
        if fault := marks.first_fault(outside, self.may_read(ids), "An id lies outside the token table."):
            row, position = fault
            raise ValueError(
                f"Row {row} has the id {int(ids[row, position])} at position {position}, but the token table has "
                f"{size} rows. Use the model's own tokenizer. Give the model new tags with "
                "tokenizer.add_tags(names, model=model), and other new tokens with model.resize_token_embeddings."
            )


def _token_id(name: str, value: int, vocab_size: int | None) -> int:
    return check_whole(name, value, most=None if vocab_size is None else vocab_size - 1)


def _tag_pairs(
    tag_ids: Iterable[Sequence[int]], vocab_size: int | None, reserved: Iterable[int | None]
) -> tuple[tuple[int, int], ...]:
    pairs = []
    taken = set(reserved)
    for pair in tag_ids:
        if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
            raise TypeError(f"tag_ids must hold (opener, closer) pairs, as tokenizer.tag_ids.values() does: {pair!r}.")
        opener, closer = (_token_id("tag_ids", value, vocab_size) for value in pair)
        for value in (opener, closer):
            if value in taken:
                raise ValueError(
                    f"The id {value} is used twice among the tags, the separator and the padding token. Give each an "
                    "id of its own."
                )
            taken.add(value)
        pairs.append((opener, closer))
    return tuple(pairs)
