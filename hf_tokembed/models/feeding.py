"""How the layer's output gets into a stock model: as `inputs_embeds`, or else from inside its own lookup."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_tokembed import _compat
from hf_tokembed.models import backbones

Layer = Callable[..., Tensor]  # The layer with all its arguments but `token_embeddings`.


class _Lookup:
    """Calls a token table without being a module: accelerate moves a module that it finds among a call's arguments."""

    def __init__(self, table: nn.Module) -> None:
        self.table = table
        self.num_embeddings = getattr(table, "num_embeddings", None)

    def __call__(self, input_ids: Tensor) -> Tensor:
        return self.table(input_ids)


def padding_mask(attention_mask: Any, last: int | None) -> Any:
    """The layer's mask, for the `last` tokens or all. Masks per pair of tokens or per layer type are the backbone's."""
    if isinstance(attention_mask, dict) or len(getattr(attention_mask, "shape", ())) > 2:
        return None
    return attention_mask[:, -last:] if last and isinstance(attention_mask, Tensor) else attention_mask


def with_vectors(
    stock: PreTrainedModel, layer: Layer, input_ids: Tensor, inputs: dict[str, Any], cached: int
) -> dict[str, Any]:
    """`inputs` with the layer's output, and with whatever else the model would have taken from the ids."""
    reader = backbones.reader(stock)
    vectors = layer(token_embeddings=_Lookup(reader.get_input_embeddings()))
    if stock.config.is_encoder_decoder and getattr(reader, "embed_scale", 1) != 1:
        vectors = vectors * reader.embed_scale  # Marian and Pegasus scale outside their tables, and only given ids.
    inputs = inputs | {"inputs_embeds": vectors}
    embeddings: Any = getattr(reader, "embeddings", None)
    if inputs.get("position_ids") is None and hasattr(embeddings, "create_position_ids_from_inputs_embeds"):
        real = input_ids != embeddings.padding_idx  # RoBERTa and its kin skip padding when they number positions.
        inputs["position_ids"] = (real.cumsum(-1) + cached) * real + embeddings.padding_idx
        if inputs.get("attention_mask") is None:
            # Given positions and no mask, the backbone would take each pad for the start of a packed text.
            inputs["attention_mask"] = input_ids.new_ones(input_ids.shape[0], cached + input_ids.shape[1])
    return inputs


def let_head_read_ids(stock: PreTrainedModel) -> None:
    """Let the model take both ids and vectors. The part that reads them refuses that, so the ids are dropped there."""
    backbones.reader(stock).register_forward_pre_hook(_drop_input_ids, with_kwargs=True)


def _drop_input_ids(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if kwargs.get("inputs_embeds") is None:
        return None
    return ((None, *args[1:]), kwargs) if args else (args, {**kwargs, "input_ids": None})


def must_read_ids(stock: PreTrainedModel) -> bool:
    """Whether `inputs_embeds` cannot serve.

    M2M100 and NLLB number positions from the ids and take no `position_ids`. And under FSDP, a table inside a wrapped
    unit has its weights only while that unit runs.
    """
    reader = backbones.reader(stock)
    positions = getattr(reader, "embed_positions", None)
    if stock.config.is_encoder_decoder and hasattr(positions, "create_position_ids_from_input_ids"):
        return True
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return False
    from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel

    table = reader.get_input_embeddings()
    units = (part for part in stock.modules() if isinstance(part, FSDPModule | FullyShardedDataParallel))
    return any(part is table for unit in units if unit is not table for part in unit.modules())


@contextmanager
def inside_lookup(stock: PreTrainedModel, layer: Layer) -> Iterator[None]:
    """Have the model's next lookup in this thread give the layer's output. A graph cannot be traced through this."""
    table = backbones.reader(stock).get_input_embeddings()
    waiting = {threading.get_ident()}

    def replace(module: nn.Module, args: Any, plain: Tensor) -> Tensor | None:
        if threading.get_ident() not in waiting:
            return None
        waiting.clear()
        vectors = layer(token_embeddings=_Lookup(table))
        return torch.cat([vectors, plain[:, vectors.shape[1] :]], 1)  # Longformer pads the ids to whole windows.

    with table.register_forward_hook(replace):
        yield
    if waiting:
        raise RuntimeError(f"{type(stock).__name__} never called its token table, so tags and segments were left out.")


@torch.no_grad()
def check_same_from_vectors(stock: PreTrainedModel) -> None:
    """Refuse a model that answers token vectors differently from their ids, since only vectors will reach it."""
    if must_read_ids(stock):
        return
    reader = backbones.reader(stock)
    size, pad = stock.config.vocab_size, getattr(stock.config, "pad_token_id", None)
    device = _compat.execution_device(reader.get_input_embeddings())
    input_ids = torch.arange(size // 2, size // 2 + 8, device=device)[None] % size
    attention_mask = torch.ones_like(input_ids)
    if pad is not None and 0 <= pad < size:
        input_ids[0, 0], attention_mask[0, 0] = pad, 0
    inputs = {"attention_mask": attention_mask}
    as_vectors = with_vectors(stock, lambda token_embeddings: token_embeddings(input_ids), input_ids, inputs, 0)
    # On some CPUs, a 4-bit layer that runs in eval mode repacks its weights, and cannot be trained afterwards.
    linear = nn.ModuleList(module for module in reader.modules() if isinstance(module, nn.Linear)).train()
    expected, found = reader(input_ids=input_ids, **inputs)[0], reader(**as_vectors)[0]
    linear.eval()
    tolerance = max(1e-4, 4 * torch.finfo(expected.dtype).eps)
    if not torch.allclose(found[:, 1:], expected[:, 1:], rtol=tolerance, atol=tolerance, equal_nan=True):
        raise ValueError(
            f"{stock.config.model_type!r} cannot be a backbone: it answers token vectors differently from their ids, "
            f"so it would not start out equal to its checkpoint. {backbones.REMEDY}"
        )
