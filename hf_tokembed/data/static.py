"""Static embeddings: each text's mean row of a table, straight from the flat ids."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from hf_tokembed import _core
from hf_tokembed.data.pooling import join_ranges
from hf_tokembed.data.reader import Reader
from hf_tokembed.data.windows import Chunk
from hf_tokembed.layers.softmax import widen
from hf_tokembed.models import TokEmbedModel
from hf_tokembed.tokenization.calls.outputs import flat

_LONGEST_BAG = 4096  # of float32 rows that are added one by one, before sums are added in pairs
_READS_PER_COPY = 8  # A chunk that reads each row this often, on average, repays a copy of the table.


class Table(PreTrainedModel):
    """A static model's vectors, as a transformers model whose hidden states they are."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__(PreTrainedConfig())
        self.table = nn.Embedding.from_pretrained(widen(weight.detach()))

    def get_input_embeddings(self) -> nn.Module:
        return self.table

    def forward(self, input_ids: Tensor, **_: Any) -> BaseModelOutput:
        return BaseModelOutput(last_hidden_state=self.table(input_ids))


def is_table(reader: Reader) -> bool:
    """Whether a token's vector is a row of a plain table, whatever stands around it but tags and separators."""
    model = reader.model
    if not (type(model) is Table or (type(model) is TokEmbedModel and model.backbone is None)):
        return False
    table = model.get_input_embeddings()
    return type(table) is nn.Embedding and not table.weight.is_meta


class TablePooler:
    def __init__(self, reader: Reader) -> None:
        self._model, self._cutter = reader.model, reader.cutter
        self._layer = None
        if isinstance(reader.model, TokEmbedModel):
            reader.model.follow_config()
            self._layer = reader.model.embedding
        self._copy: Tensor | None = None

    def means(self, chunk: Chunk) -> tuple[Tensor, int] | None:
        """A vector for each text, and how many texts were cut. None if the layer has tags or separators to count."""
        cutter, layer, reading = self._cutter, self._layer, self._cutter.reading
        cut = self._cut_by_characters(chunk)
        encoded = cutter.encode(chunk, cutter.max_length if reading.truncate else None)
        ids, starts = flat(encoded, "input_ids")
        rows = flat(encoded, "overflow_to_sample_mapping")[0] if reading.truncate else np.arange(len(chunk))
        cutter.check_ids(ids, starts, rows)
        if self._has_marks(encoded, ids, starts):
            return None
        if reading.unknown_id is not None and len(unknown := np.flatnonzero(ids == reading.unknown_id)):
            ids, starts = np.delete(ids, unknown), starts - unknown.searchsorted(starts)

        sums, sizes = self._sums(ids, starts), np.diff(starts)
        if len(rows) > len(chunk):
            firsts = rows.searchsorted(np.arange(len(chunk) + 1))
            sums, sizes, cut = sums[firsts[:-1]], sizes[firsts[:-1]], cut | (np.diff(firsts) > 1)
        sums *= torch.from_numpy((1 if layer is None else layer.scale) / np.maximum(sizes, 1))[:, None].to(sums)
        if layer is not None and layer.segment_embeddings is not None:
            sums.addr_(torch.from_numpy(sizes > 0).to(sums), layer.segment_embeddings.weight[0].detach().to(sums))
        return sums, int(cut.sum())

    def _cut_by_characters(self, chunk: Chunk) -> np.ndarray:
        """Which texts it cut, as model2vec does first, unless that could part a tag. `lengths` stay as they were."""
        cutter, per_token = self._cutter, self._cutter.reading.chars_per_token
        if not (cutter.reading.truncate and per_token) or cutter.tokenizer.tag_ids:
            return np.zeros(len(chunk), bool)
        most = max(0, per_token * cutter.max_length - len(cutter.reading.prompt))
        cut = chunk.lengths > most
        for row in np.flatnonzero(cut).tolist():
            chunk.texts[row] = chunk.texts[row][:most]
        return cut

    def _has_marks(self, encoded: _core.Encoded, ids: np.ndarray, starts: np.ndarray) -> bool:
        if (layer := self._layer) is None:
            return False
        if layer.tag_ids:
            tags = np.isin(ids, layer.tag_ids) if self._cutter.tag_tokens else flat(encoded, "tag_spans")[0] >= 0
            if tags.any():
                return True
        # A separator that ends a row puts no token in another segment.
        return not np.isin(np.flatnonzero(ids == layer.sep_token_id) + 1, starts).all()

    def _sums(self, ids: np.ndarray, starts: np.ndarray) -> Tensor:
        weight = self._model.get_input_embeddings().weight.detach() if self._copy is None else self._copy
        weight = widen(weight)
        if self._copy is None and weight.is_cpu and len(ids) >= _READS_PER_COPY * len(weight):
            weight = self._copy = weight.clone()  # which starts on a cache line, as one mapped from a file may not
        is_short = np.diff(starts).max(initial=0) <= _LONGEST_BAG
        edges = starts if is_short else np.union1d(starts, np.arange(0, len(ids), _LONGEST_BAG))
        indices, offsets = (torch.from_numpy(values).to(weight.device) for values in (ids, edges))
        sums = nn.functional.embedding_bag(indices, weight, offsets, mode="sum", include_last_offset=True).cpu()
        if is_short:
            return sums
        return join_ranges(sums, edges.searchsorted(np.stack([starts[:-1], starts[1:]], 1)), torch.add, 0.0)
