"""How the layer gets into a stock model: a hook on the model's token table gives the layer's output in its place.

The model gets its ids, and so does with them all that it would do alone. The hook stays on the table, because a graph
cannot be traced through adding and removing one. It acts only for the call that is under way in its own thread.
"""

import threading
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_tokembed import _compat
from hf_tokembed.layers.embedding import SegmentTagEmbedding
from hf_tokembed.layers.marks import Counts, can_read
from hf_tokembed.models import backbones

_NOTE = "tokembed_lookup"  # on the storage of ids
# Both run a function for real while a graph is traced. The first keeps the graph whole, but torch 2.6 crashes at it.
_untraced: Any = torch.compiler.assume_constant_result if torch.__version__ >= "2.13" else torch.compiler.disable


class _Lookup:
    """One call's use of the layer."""

    def __init__(self, stock: PreTrainedModel, layer: SegmentTagEmbedding, input_ids: Tensor, counts: Counts) -> None:
        self.table = backbones.reader(stock).get_input_embeddings()
        self.kind = stock.config.model_type
        self.layer, self.input_ids, self.counts = layer, input_ids, counts
        self.waiting = True

    def in_place_of(self, plain: Tensor) -> Tensor:
        is_turned = self.kind in backbones.LENGTH_FIRST
        plain = plain.transpose(0, 1) if is_turned else plain
        batch, length = self.input_ids.shape
        if plain.dim() != 3 or plain.shape[0] != batch or plain.shape[1] < length:
            raise ValueError(f"{self.kind!r} cannot be a backbone: it rearranges its ids. {backbones.REMEDY}")
        # A method, and not the table itself: accelerate moves a module that it finds among a call's arguments.
        vectors = self.layer(self.input_ids, token_embeddings=self.look_up, counts=self.counts).to(plain.device)
        if plain.shape[1] != length:  # Longformer and BigBird pad the ids to whole blocks.
            vectors = torch.cat([vectors, plain[:, length:]], 1)
        return vectors.transpose(0, 1) if is_turned else vectors

    def look_up(self, ids: Tensor) -> Tensor:
        return self.table(ids)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.lookup: _Lookup | None = None


_thread = _Thread()


def run_with_layer(
    stock: PreTrainedModel, layer: SegmentTagEmbedding, counts: Counts, input_ids: Tensor, inputs: dict[str, Any]
) -> Any:
    """Call `stock`, whose first lookup gives the layer's output. A decoder's, on the same table, stays plain."""
    lookup, outer = _Lookup(stock, layer, input_ids, counts), _thread.lookup
    if not _compat.has_last_forward_hook(lookup.table):
        add_hook(lookup.table)  # peft and `set_input_embeddings` replace tables, and others add hooks.
    _thread.lookup = lookup
    try:
        # A copy, so that the note which the hook leaves on the ids is not found in another call.
        outputs = stock(input_ids=backbones.shown_ids(stock.config, input_ids), **inputs)
    finally:
        _thread.lookup = outer
    if lookup.waiting:
        raise ValueError(f"{lookup.kind!r} cannot be a backbone: it never calls its token table. {backbones.REMEDY}")
    return outputs


@_untraced
def add_hook(table: nn.Module) -> None:
    """Ours goes last. Any other, such as NEFTune's noise, has acted already in the layer's own call of the table."""
    _compat.set_last_forward_hook(table, _replace_vectors)


def _replace_vectors(table: nn.Module, args: tuple[Any, ...], plain: Tensor) -> Tensor | None:
    """Pickled models name this function, so it keeps its name and its module."""
    lookup = _thread.lookup
    if lookup is None:
        # Activation checkpointing repeats a lookup in the backward pass, when the call is over, on the same ids.
        lookup = _note_on(args[0]).get(_NOTE) if args else None
    elif lookup.waiting and lookup.table is table:
        lookup.waiting = False
        _note_on(args[0])[_NOTE] = lookup
    else:
        return None
    return lookup.in_place_of(plain) if lookup is not None and lookup.table is table else None


def _note_on(ids: Tensor) -> dict[str, Any]:
    """Attributes that the ids share with their views and detached copies, and that go when the last of them does."""
    if can_read(ids):
        with suppress(NotImplementedError):  # Under `torch.func` a tensor has no storage.
            return vars(ids.untyped_storage())
    return {}
