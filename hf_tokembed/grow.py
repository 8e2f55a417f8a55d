"""Give a transformers model rows for new tokens, in every tensor that has one per token.

`resize_token_embeddings` is not used: it misses the output bias of some families (ESM, untied RoBERTa), saves others
without it (untied BERT), and can stop halfway. Instead a weightless copy of the model, built at the new size, shows
which tensors grow, and along which axis.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

_SAMPLE_ROWS = 4096  # Enough to estimate a covariance, at a cost that does not grow with the vocabulary.


def grow_for_tags(model: Any, size: int, new_tags: Iterable[Sequence[int]] = ()) -> None:
    """Grow `model` to at least `size` rows, so that each of `new_tags` (opener, closer) has rows of its own.

    A tag that is inside the table already keeps its rows, since the checkpoint may have been trained with it. The
    exception is a tag whose opener and closer are all but equal, as the spare rows of a padded table are. The
    bar is low, since rows that stock's resizing put at the mean have moved little after a short fine-tune.
    """
    rows = table_size(model)
    inside = [pair for pair in new_tags if max(pair) < rows]
    spare = []
    if inside:
        weight = unwrapped(model).get_input_embeddings().weight.detach()
        spread = weight.var(0).sum().sqrt()
        spare = [pair for pair in inside if (weight[pair[0]] - weight[pair[1]]).norm() < 0.01 * spread]
    grow(model, size, {id_: [] for pair in spare for id_ in pair})


def grow(model: Any, size: int, sources: Mapping[int, Sequence[int]]) -> None:
    """`resize`, but never to fewer rows than the model has."""
    resize(model, max(size, table_size(model)), sources)


def resize(model: Any, size: int, sources: Mapping[int, Sequence[int]]) -> None:
    """Give `model` exactly `size` rows, or on any failure leave it as it was.

    Row `i` becomes the mean of the rows `sources[i]`, also where a padded table had that row already. Other new
    rows, and those whose source list is empty, are drawn.
    """
    old_size = table_size(model)
    averaged = {row: pieces for row, pieces in sources.items() if pieces}
    drawn = sorted({*range(old_size, size), *sources} - averaged.keys())
    if size == old_size and not sources:
        return

    model = unwrapped(model)
    probe_size = old_size + 1
    probe = _weightless_copy(model, probe_size)
    grown = [
        (table, _grown(table.detach().movedim(axis, 0), size, averaged, drawn).movedim(0, axis).contiguous())
        for table, axis in _token_tables(model, probe)
    ]

    # Nothing has changed so far, and nothing below can fail. Each tensor keeps its identity, so ties hold.
    for table, values in grown:
        table.grad = None
        # A change of dtype makes autograd forget the old shape, which an earlier output may keep alive.
        table.data = values.new_empty(0, dtype=torch.float32 if values.dtype == torch.float64 else torch.float64)
        table.data = values
    twins = dict(probe.named_modules())
    for name, module in model.named_modules():
        for key, value in vars(twins.get(name, nn.Module())).items():
            if type(value) is int and value == probe_size and vars(module).get(key) == old_size:
                setattr(module, key, size)
        if isinstance(module, PreTrainedModel) and getattr(twins.get(name), "config", None):
            _follow_vocab_size(module.config, twins[name].config, old_size, size)


def table_size(model: Any) -> int:
    """The rows of the model's input table. Refuses a model that has none."""
    try:
        table = unwrapped(model).get_input_embeddings()
    except NotImplementedError:
        table = None
    if not isinstance(table, nn.Embedding):
        raise TypeError(f"{type(model).__name__} has no plain token table. Give a text model, before adding adapters.")
    return len(table.weight)


def unwrapped(model: Any) -> Any:
    """The model itself, or the one inside a wrapper such as PEFT's, SentenceTransformer or `torch.compile`."""
    for module in model.modules() if isinstance(model, nn.Module) else ():
        if isinstance(module, PreTrainedModel):
            return module
    raise TypeError(f"model= is a {type(model).__name__}. Give a loaded transformers model.")


def _weightless_copy(model: Any, size: int) -> Any:
    config = copy.deepcopy(model.config)
    for part in (config.get_text_config(), config):
        if getattr(part, "vocab_size", size) != size:
            part.vocab_size = size
    try:
        with torch.device("meta"):
            probe = type(model)(config)
    except TypeError as error:
        raise TypeError(
            f"{type(model).__name__} cannot be built from its config alone ({error}). Give the stock model inside it."
        ) from error
    if table_size(probe) != size:
        raise ValueError(f"The token table of {type(model).__name__} does not follow its config's vocab_size.")
    return probe


def _follow_vocab_size(config: Any, probe_config: Any, old_size: int, size: int) -> None:
    for part, twin in ((config.get_text_config(), probe_config.get_text_config()), (config, probe_config)):
        if getattr(part, "vocab_size", None) == old_size and twin.vocab_size != old_size:
            part.vocab_size = size


def _token_tables(model: Any, probe: Any) -> list[tuple[Tensor, int]]:
    """Each distinct tensor of `model` that is one token longer in `probe`, with the axis along which it is."""
    old_size = table_size(model)
    ours = _tensors(model)
    tables = {}
    for name, twin in _tensors(probe).items():
        if old_size + 1 not in twin.shape:
            continue
        table = ours.get(name)
        if table is None or table.is_meta or not table.is_floating_point() or table.ndim != twin.ndim:
            raise ValueError(
                f"Cannot grow {name}, which is quantised, offloaded or wrapped. Load the plain model and grow that."
            )
        for axis, lengths in enumerate(zip(table.shape, twin.shape, strict=True)):
            if lengths == (old_size, old_size + 1):
                tables[id(table)] = (table, axis)
    return list(tables.values())


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict(chain(model.named_parameters(remove_duplicate=False), model.named_buffers(remove_duplicate=False)))


def _grown(table: Tensor, size: int, averaged: Mapping[int, Sequence[int]], drawn: list[int]) -> Tensor:
    exact = table.reshape(len(table), -1).to(torch.promote_types(table.dtype, torch.float32))  # [tokens, width]
    grown = table.new_empty(size, exact.shape[1])
    grown[: len(table)] = exact[:size]
    if averaged:
        pieces = torch.tensor(list(chain.from_iterable(averaged.values())), device=table.device)
        starts = torch.tensor([0, *accumulate(map(len, averaged.values()))][:-1], device=table.device)
        grown[list(averaged)] = nn.functional.embedding_bag(pieces, exact, starts, mode="mean").to(table.dtype)
    if drawn:
        grown[drawn] = _draws(exact, len(drawn)).to(table.dtype)
    return grown.reshape(size, *table.shape[1:])


def _draws(table: Tensor, count: int) -> Tensor:
    """Independent rows with the mean and covariance of `table`.

    Noise drawn per column would leave the directions that trained rows keep to, and give some new tokens logits high
    enough to be generated. A bias, the one table of width 1, gets no noise for the same reason.
    """
    if table.shape[1] == 1:
        return table.mean(0).expand(count, 1)
    sample = table[:: max(1, len(table) // _SAMPLE_ROWS)]
    mean = sample.mean(0)
    mixtures = torch.randn(count, len(sample), dtype=table.dtype, device=table.device) / len(sample) ** 0.5
    return mean + mixtures @ (sample - mean)
