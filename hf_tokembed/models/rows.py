"""Starting values for the rows that new tokens get in a trained table."""

import torch
from torch import Tensor, nn

# Enough rows to estimate a table's mean and covariance, at a cost that does not grow with the vocabulary.
_SAMPLE_SIZE = 4096


def make_room(model, size: int, new_tags: list[list[int]]) -> None:
    trained = model.config.get_text_config().vocab_size
    inside = [pair for pair in new_tags if max(pair) < trained]
    filler = are_filler(model.get_input_embeddings(), inside) if inside else []
    ids = [id_ for pair, spare in zip(inside, filler, strict=True) if spare for id_ in pair]
    ids += range(trained, size)
    if size > trained:
        model.resize_token_embeddings(size, mean_resizing=False)
    for table in (model.get_input_embeddings(), model.get_output_embeddings()):
        if ids and table is not None:
            draw_rows(table, ids, trained)


@torch.no_grad()
def draw_rows(table: nn.Module, ids: list[int], trained: int) -> None:
    """Fill the rows `ids` with independent draws that have the mean and covariance of the first `trained` rows.

    Unlike transformers' default, which puts every new row at the mean, this lets tags differ from the first step.
    Unlike plain noise, it gives a new token the logit of an ordinary one: GPT-2 would otherwise write only tags.
    """
    weight: Tensor = table.get_parameter("weight")
    sample = _sample(weight, trained)
    mean = sample.mean(0)
    mixture = torch.randn(len(ids), len(sample), device=weight.device) / len(sample) ** 0.5
    weight[ids] = (mean + mixture @ (sample - mean)).to(weight.dtype)
    if (bias := getattr(table, "bias", None)) is not None:
        bias[ids] = bias[:trained].mean()


@torch.no_grad()
def are_filler(table: nn.Module, pairs: list[list[int]]) -> list[bool]:
    """For each pair of ids, whether its rows are all but equal, as the spare rows of a padded table are."""
    weight: Tensor = table.get_parameter("weight")
    spread = _sample(weight, len(weight)).var(0).sum().sqrt()
    return [bool((weight[first] - weight[second]).float().norm() < 0.1 * spread) for first, second in pairs]


def _sample(weight: Tensor, count: int) -> Tensor:
    return weight[: count : max(1, count // _SAMPLE_SIZE)].float()
