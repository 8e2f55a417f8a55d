"""Give a transformers model rows for new tokens, in every tensor that has one per token.

`resize_token_embeddings` is not used: it misses the output bias of some families (ESM, untied RoBERTa), saves others
without it (untied BERT), and can stop halfway. Instead a weightless copy of the model, built at the new size, shows
which tensors grow, and along which axis.
"""

import copy
import json
import warnings
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from hf_tokembed import _compat

_SAMPLE_ROWS = 4096  # Enough to estimate a covariance, at a cost that does not grow with the vocabulary.
# Marian's loss and decoder read the second. The third sizes the table from which Gemma 4 feeds each layer.
_SIZES = ("vocab_size", "decoder_vocab_size", "vocab_size_per_layer_input")


class ReadsTags:
    """A model that gives tags a meaning of its own, and so must hear of new ones. Our models are."""

    def adopt_tags(self, tokenizer: Any) -> None:
        raise NotImplementedError


def adopt_tags(model: Any, tokenizer: Any) -> None:
    """Give `model` rows for the tags of one of our tokenizers, and have it record them."""
    model = unwrapped(model)
    if isinstance(model, ReadsTags):
        model.adopt_tags(tokenizer)
    else:
        grow_for_tags(model, len(tokenizer), tokenizer.tag_ids)
        # Its size cannot tell `embed` that a stock model knows the tags, since tables are often padded.
        model.config.tag_ids = listed(tokenizer.tag_ids)


def check_fits(model: Any, tokenizer: Any, rows: int) -> None:
    """Refuse to merge pieces into one of our tokenizers, whose pieces need `rows`, along with another's model."""
    if table_size(model) < rows:
        raise ValueError(
            f"The model has {table_size(model)} token embeddings, but the tokenizer's vocabulary already needs "
            f"{rows}. Give the model that goes with this tokenizer, and pass model= to every merge."
        )
    # Growing would give rows to tags that the model does not know, and it would then read them as plain tokens.
    check_same_tags(model, tokenizer)


def check_same_tags(model: Any, tokenizer: Any) -> None:
    """Refuse one of our tokenizers whose tags are not those of a model that reads tags."""
    model = unwrapped(model)
    recorded = getattr(model.config, "tag_ids", {})
    if isinstance(model, ReadsTags) and listed(recorded) != listed(tokenizer.tag_ids):
        raise ValueError(tags_disagree(recorded, tokenizer.tag_ids))


def listed(tags: Mapping[str, Sequence[int]]) -> dict[str, list[int]]:
    """Tags as a config holds them."""
    return {name: list(pair) for name, pair in tags.items()}


def tags_disagree(model_tags: Mapping[str, Sequence[int]], tokenizer_tags: Mapping[str, Sequence[int]]) -> str:
    return (
        f"The model's tags are {listed(model_tags)}, but the tokenizer's are {listed(tokenizer_tags)}. Use the "
        "tokenizer that the model was built with, or give the model new tags with "
        "tokenizer.add_tags(names, model=model)."
    )


def grow_for_tags(model: Any, size: int, tags: Mapping[str, Sequence[int]] | None = None, **hub_options: Any) -> None:
    """Grow `model` to at least `size` rows, so that each of `tags` (name: opener, closer) has rows of its own.

    A new row depends only on the checkpoint and the tag's name, so an adapter finds the rows that it was trained with.
    `hub_options` are those that the checkpoint was loaded with.
    """
    model, rows, tags = unwrapped(model), vocabulary_size(model), tags or {}
    recorded = getattr(model.config, "tag_ids", {})
    new = {name: pair for name, pair in tags.items() if list(pair) not in map(list, recorded.values())}
    names = {
        id_: token
        for name, pair in new.items()
        if max(pair) >= rows or _has_spare_rows(model, name, pair, hub_options)
        for id_, token in zip(pair, (f"<{name}>", f"</{name}>"), strict=True)
    }
    plain, tag_ids = size, set(chain(*tags.values()))
    while plain - 1 in tag_ids:
        plain -= 1
    if names or size > table_size(model):
        resize(model, max(size, rows), dict.fromkeys(names, ()), names, plain)


def _has_spare_rows(model: PreTrainedModel, name: str, pair: Sequence[int], hub_options: dict[str, Any]) -> bool:
    """Whether a tag inside the table lies on the padding at its end, where rows are too alike to tell tags apart.

    The bar is low if the checkpoint may have been trained with the tag, since rows that stock's resizing put at the
    mean have moved little after a short fine-tune. T5's spare rows lie between the two bars.
    """
    weight = _values(model.get_input_embeddings(), "weight", "the token table")
    gap = (weight[pair[0]] - weight[pair[1]]).float().norm() / _sample(weight).float().var(0).sum().sqrt()
    return bool(gap < 0.01 or (gap < 0.25 and _checkpoint_lacks(model, f"<{name}>", hub_options)))


def _checkpoint_lacks(model: PreTrainedModel, token: str, hub_options: dict[str, Any]) -> bool:
    # A tokenizer without a tokenizer.json lists its added tokens in one of the other two.
    names = ("tokenizer.json", "added_tokens.json", "tokenizer_config.json")
    file = next(filter(None, (_compat.checkpoint_file(model, name, **hub_options) for name in names)), None)
    if file is None:
        checkpoint, _ = _compat.source_of(model)
        warnings.warn(
            f"The embeddings of {token} and its closing tag are nearly alike, as untrained ones are. They are kept, "
            f"since {checkpoint!r} has no tokenizer.json that tells whether the model was trained with them. If it "
            "was not, save its own tokenizer there first, and they will get new starting values.",
            stacklevel=2,
        )
        return False
    text = file.read_text(encoding="utf-8")
    return json.dumps(token, ensure_ascii=False) not in text and json.dumps(token) not in text


def grow(model: Any, size: int, sources: Mapping[int, Sequence[int]]) -> None:
    """`resize`, but never to fewer rows than the model has."""
    resize(model, max(size, vocabulary_size(model)), sources)


def resize(
    model: Any,
    size: int,
    sources: Mapping[int, Sequence[int]],
    names: Mapping[int, str] | None = None,
    like: int | None = None,
) -> None:
    """Give `model` exactly `size` rows, or on any failure leave it as it was.

    Row `i` becomes the mean of the rows `sources[i]`, also where a padded table had that row already. Other new
    rows, and those whose source list is empty, are drawn to resemble the first `like` rows, `names[i]` being the seed.
    """
    old_size = vocabulary_size(model)
    averaged = {row: pieces for row, pieces in sources.items() if pieces}
    if size == old_size and not sources:
        return

    model = unwrapped(model)
    probe = _weightless_copy(model, old_size + 1)
    probe_sizes = (old_size + 1, table_size(probe))
    tables = _token_tables(model, probe, probe_sizes)
    grown = {}
    for module, name, axis in tables:
        if (key := id(getattr(module, name))) not in grown:
            values = _values(module, name, name).movedim(axis, 0)
            length = len(values) + size - old_size
            rows = sorted({*range(len(values), length), *sources} - averaged.keys())
            drawn = {row: (names or {}).get(row) for row in rows}
            grown[key] = _grown(values, length, averaged, drawn, like).movedim(0, axis).contiguous()

    # Nothing has changed so far, and nothing below can fail. Each tensor keeps its identity, so ties hold.
    for module, name, _ in tables:
        table = getattr(module, name)
        values = grown[id(table)]
        if table.is_meta:
            _compat.replace_offloaded(module, name, values)
        table.grad = None
        # A change of dtype makes autograd forget the old shape, which an earlier output may keep alive.
        values = values.to(table)
        table.data = values.new_empty(0, dtype=torch.float16 if values.dtype == torch.float32 else torch.float32)
        table.data = values
    twins = dict(probe.named_modules())
    for name, module in model.named_modules():
        for key, value in vars(twins.get(name, nn.Module())).items():
            if type(value) is int and value in probe_sizes and vars(module).get(key) == value - 1:
                setattr(module, key, value - 1 + size - old_size)
        # Some parts hold a copy of their config, and an image encoder's may have a vocabulary of its own.
        if isinstance(module, PreTrainedModel) and name in twins and _size_in(twins[name].config) != old_size:
            set_vocab_size(module.config, size, old_size)


def table_size(model: Any) -> int:
    """The rows of the model's input table. Refuses a model that has none."""
    try:
        table = unwrapped(model).get_input_embeddings()
    except NotImplementedError:
        table = None
    # Idefics keeps a second table inside its first, for the ids after the last.
    if not isinstance(table, nn.Embedding) or any(isinstance(each, nn.Embedding) for each in table.children()):
        raise TypeError(
            f"{type(model).__name__} has no plain table of token embeddings. Give a text model, before adding adapters."
        )
    return table.num_embeddings  # Under ZeRO-3 the weight itself is empty.


def vocabulary_size(model: Any) -> int:
    """The tokens that the model can write. Mllama and Molmo read a few more, which stand for images."""
    rows = table_size(model)
    return min(rows, _size_in(unwrapped(model).config) or rows)


def _size_in(config: PreTrainedConfig) -> int | None:
    return getattr(config.get_text_config(), "vocab_size", None)


def unwrapped(model: Any) -> Any:
    """The model itself, or the one inside a wrapper such as PEFT's, SentenceTransformer or `torch.compile`."""
    for module in model.modules() if isinstance(model, nn.Module) else ():
        if isinstance(module, PreTrainedModel):
            return module
    raise TypeError(f"model= is a {type(model).__name__}. Give a loaded transformers model.")


def _weightless_copy(model: Any, size: int) -> Any:
    config = copy.deepcopy(model.config)
    set_vocab_size(config, size)
    try:
        with torch.device("meta"):
            probe = type(model)(config)
    except TypeError as error:
        raise TypeError(
            f"{type(model).__name__} cannot be built from its config alone ({error}). Give the transformers model "
            "that is inside it."
        ) from error
    if table_size(probe) - size != table_size(model) - vocabulary_size(model):
        raise ValueError(
            f"The token embeddings of {type(model).__name__} do not follow its config's vocab_size, so they cannot be "
            "resized here."
        )
    return probe


def text_parts(config: PreTrainedConfig) -> list[PreTrainedConfig]:
    """`config` and, if it is composite, the configs of its text models. The last is that of the one that reads ids."""
    parts = [config, config.get_text_config()]
    if isinstance(encoder := getattr(config, "encoder", None), PreTrainedConfig):
        parts += [encoder, encoder.get_text_config()]
    return parts


def set_vocab_size(config: Any, size: int, old_size: int | None = None) -> None:
    """Set each size that equals the text vocabulary's, in `config` and in the configs of its text models."""
    old_size = old_size or _size_in(config)
    for part in reversed(text_parts(config)):
        part.update({name: size for name in _SIZES if getattr(part, name, -1) == old_size})


def _token_tables(model: Any, probe: Any, probe_sizes: Sequence[int]) -> list[tuple[nn.Module, str, int]]:
    """Each tensor of `model` that is one token longer in `probe`: its module, its name there, and the axis."""
    modules = dict(model.named_modules(remove_duplicate=False))
    tables = []
    for key, twin in chain(probe.named_parameters(remove_duplicate=False), probe.named_buffers(remove_duplicate=False)):
        if set(probe_sizes).isdisjoint(twin.shape):
            continue
        parent, _, name = key.rpartition(".")
        shape = _values(modules.get(parent), name, key, twin.ndim).shape
        for axis, (length, probed) in enumerate(zip(shape, twin.shape, strict=True)):
            if probed in probe_sizes and length == probed - 1:
                tables.append((modules[parent], name, axis))
    return tables


def _values(module: Any, name: str, label: str, dims: int | None = None) -> Tensor:
    """The numbers of a module's own tensor, from the disk if it is offloaded."""
    own = chain(module.named_parameters(recurse=False), module.named_buffers(recurse=False)) if module else ()
    table = dict(own).get(name)
    if table is not None and table.is_meta:
        table = _compat.offloaded_weights(module).get(name)
    whole = table is not None and table.numel() and dims in (None, table.ndim) and not hasattr(table, "placements")
    if table is None or not (whole and (table.is_floating_point() or table.dtype == torch.long)):
        raise ValueError(
            f"Cannot grow {label}, which is quantised, sharded, wrapped or without values. Grow the plain model, "
            "save it, and load that."
        )
    return table.detach()


def _grown(
    table: Tensor, size: int, averaged: Mapping[int, Sequence[int]], drawn: Mapping[int, str | None], like: int | None
) -> Tensor:
    if not table.is_floating_point():  # DeepSeek V4 lists each token's experts. New tokens take those of old ones.
        return table[torch.arange(size, device=table.device) % len(table)]
    exact = table.reshape(len(table), -1).to(torch.promote_types(table.dtype, torch.float32))  # [tokens, width]
    grown = table.new_empty(size, exact.shape[1])
    grown[: len(table)] = exact[:size]
    if averaged:
        pieces = torch.tensor(list(chain.from_iterable(averaged.values())), device=table.device)
        starts = torch.tensor([0, *accumulate(map(len, averaged.values()))][:-1], device=table.device)
        grown[list(averaged)] = nn.functional.embedding_bag(pieces, exact, starts, mode="mean").to(table.dtype)
    if drawn:
        grown[list(drawn)] = _draws(exact[:like], list(drawn.values())).to(table.dtype)
    return grown.reshape(size, *table.shape[1:])


def _sample(table: Tensor) -> Tensor:
    return table[:: max(1, len(table) // _SAMPLE_ROWS)]


def _draws(table: Tensor, names: Sequence[str | None]) -> Tensor:
    """Independent rows with the mean and covariance of `table`, each the same whenever it has the same name.

    Noise drawn per column would leave the directions that trained rows keep to, and give some new tokens logits high
    enough to be generated. A bias, the one table of width 1, gets no noise for the same reason.
    """
    if table.shape[1] == 1:
        return table.mean(0).expand(len(names), 1)
    sample = _sample(table)
    mean = sample.mean(0)
    # RandomState, because its numbers are promised never to change.
    unnamed = np.random.RandomState(len(table))
    streams = (unnamed if name is None else np.random.RandomState(list(name.encode())) for name in names)
    mixtures = np.stack([stream.standard_normal(len(sample)).astype(np.float32) for stream in streams])
    return mean + torch.from_numpy(mixtures).to(table) @ (sample - mean) / len(sample) ** 0.5
