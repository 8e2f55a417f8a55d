"""One vector per span of tokens."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hf_tokembed.errors import check_choice, check_whole
from hf_tokembed.layers.softmax import holds_integers, softmax_by_pool, widen

MODES = ("attention", "mean", "max", "first")


class SpanPooler(nn.Module):
    """Makes one vector for each span of tokens.

    Call it with `hidden_states` of shape [batch, length, hidden_size] and `spans` of shape [batch, spans, 2]. It
    returns a tensor of shape [batch, spans, hidden_size]. Memory grows with the number of tokens inside spans.

    A span is a start and an exclusive end, counted in tokens. A third number is ignored, so `tag_spans` can be passed
    as it is. Spans may nest and overlap. An empty span gives zeros, and so does the padding (-1, -1). A span that lies
    outside the sequence raises a `ValueError`.

    `mode` is "mean", "max", "first" or "attention". The last weighs a span's tokens by a softmax of their dot products
    with the learned vector `query`. That vector starts at zero, which gives the mean.
    """

    def __init__(self, hidden_size: int, mode: str = "attention") -> None:
        super().__init__()
        self.mode = check_choice("mode", mode, MODES)
        self.hidden_size = check_whole("hidden_size", hidden_size, 1)
        self.query = nn.Parameter(torch.zeros(hidden_size)) if mode == "attention" else None

    def extra_repr(self) -> str:
        return f"{self.hidden_size}, mode={self.mode!r}"

    def forward(self, hidden_states: Tensor, spans: Tensor) -> Tensor:
        self._check_shapes(hidden_states, spans)
        batch, length, width = hidden_states.shape
        starts, ends = spans[..., :2].to(hidden_states.device, torch.long).unbind(-1)  # [B, S]
        _check_bounds(starts, ends, length)
        counts = (ends - starts).flatten()  # [B * S]
        if self.mode == "first":
            counts = counts.clamp(max=1)
        starts = (starts + length * torch.arange(batch, device=starts.device)[:, None]).flatten()

        # List the (span, token) pairs, span after span. embedding_bag reduces them without copying a vector per pair.
        first_pairs = counts.cumsum(0) - counts
        pair_spans = torch.repeat_interleave(counts)  # [pairs]
        pair_tokens = torch.arange(pair_spans.shape[0], device=starts.device) + (starts - first_pairs)[pair_spans]
        tokens = widen(hidden_states).flatten(0, 1)  # [B * L, H]
        if self.query is None:
            pooled = F.embedding_bag(pair_tokens, tokens, first_pairs, mode="max" if self.mode == "max" else "mean")
        else:
            # Not a matrix product, whose gradient would carry a NaN from a token outside every span into the query.
            used = tokens.new_zeros(tokens.shape[0], dtype=torch.bool).index_fill_(0, pair_tokens, True)
            scores = (tokens.masked_fill(~used[:, None], 0) * self.query.to(tokens.dtype)).sum(-1)
            weights = softmax_by_pool(scores[pair_tokens], pair_spans, counts.shape[0])
            pooled = F.embedding_bag(pair_tokens, tokens, first_pairs, mode="sum", per_sample_weights=weights)
        return pooled.to(hidden_states.dtype).view(batch, spans.shape[1], width)

    def _check_shapes(self, hidden_states: Tensor, spans: Tensor) -> None:
        if not isinstance(hidden_states, Tensor) or not hidden_states.is_floating_point():
            found = getattr(hidden_states, "dtype", type(hidden_states).__name__)
            raise TypeError(f"hidden_states must be a floating-point tensor, such as last_hidden_state; got {found}.")
        if not isinstance(spans, Tensor) or (spans.numel() and not holds_integers(spans)):
            found = getattr(spans, "dtype", type(spans).__name__)
            raise TypeError(f"spans must be an integer tensor, got {found}. Use torch.as_tensor(spans).long().")
        if hidden_states.dim() != 3 or hidden_states.shape[2] != self.hidden_size:
            raise ValueError(
                f"hidden_states must have shape [batch, length, {self.hidden_size}], got {list(hidden_states.shape)}."
            )
        if spans.dim() != 3 or spans.shape[0] != hidden_states.shape[0] or spans.shape[2] not in (2, 3):
            raise ValueError(
                f"spans must have shape [{hidden_states.shape[0]}, spans, 2 or 3], got {list(spans.shape)}."
            )


def _check_bounds(starts: Tensor, ends: Tensor, length: int) -> None:
    padding = (starts == -1) & (ends == -1)
    valid = padding | ((starts >= 0) & (starts <= ends) & (ends <= length))
    if torch.compiler.is_compiling():
        # A traced graph cannot branch on values, and a span past its row would silently read the next row.
        torch._assert_async(valid.all(), "A span lies outside its sequence.")
    elif not valid.all():
        row, span = (~valid).nonzero()[0].tolist()
        raise ValueError(
            f"Span {span} of row {row} is ({int(starts[row, span])}, {int(ends[row, span])}), but the sequence has "
            f"{length} tokens. Give token positions with 0 <= start <= end <= {length}, or (-1, -1) for padding."
        )
