"""What `SegmentTagEmbedding` costs: against two plain lookups, and as a share of a MiniLM forward pass."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

import hf_tokembed as te

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
VOCAB_SIZE = 30_522
SEPARATOR = 102
TAGS = [(VOCAB_SIZE + 2 * index, VOCAB_SIZE + 2 * index + 1) for index in range(8)]
REPEATS = 9


def tagged_ids(batch: int, length: int) -> torch.Tensor:
    """Random words in three segments. Every row opens and closes each tag twice, at random places."""
    input_ids = torch.randint(1000, VOCAB_SIZE, (batch, length))
    for row in input_ids:
        places = torch.randperm(length)[: 4 * len(TAGS) + 2]
        row[places[:2]] = SEPARATOR
        row[places[2:].view(-1, 2).sort().values] = torch.tensor(TAGS * 2)
    return input_ids


def alternate(workload: str, contestants: dict[str, Callable[[], object]]) -> list[dict]:
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(1 + REPEATS):
        for name, call in contestants.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return [{"workload": workload, "contestant": name, "seconds": times[1:]} for name, times in seconds.items()]


def against_lookups() -> list[dict]:
    size = VOCAB_SIZE + 2 * len(TAGS)
    layer = te.SegmentTagEmbedding(
        embedding_dim=768, vocab_size=size, tag_ids=TAGS, sep_token_id=SEPARATOR, pad_token_id=0
    )
    tokens, segments = nn.Embedding(size, 768), nn.Embedding(16, 768)
    input_ids, upstream = tagged_ids(32, 512), torch.randn(32, 512, 768)
    segment_ids = (input_ids == SEPARATOR).cumsum(-1)
    return alternate(
        "layer, forward and backward, 32 x 512 x 768, 8 tags",
        {
            "hf_tokembed": lambda: torch.autograd.grad(layer(input_ids), layer.parameters(), upstream),
            "two nn.Embedding": lambda: torch.autograd.grad(
                tokens(input_ids) + segments(segment_ids), [tokens.weight, segments.weight], upstream
            ),
        },
    )


@torch.no_grad()
def share_of_minilm() -> list[dict]:
    """The layer is timed alone, because the difference between two whole passes is smaller than their noise."""
    model = te.TokEmbedModel.from_backbone(MINILM, te.load_tokenizer(MINILM), tags=list("ABCDEFGH"))
    input_ids, table = tagged_ids(32, 128), model.get_input_embeddings()
    mask = torch.ones_like(input_ids)
    return alternate(
        "layer beside a MiniLM forward pass, 32 x 128, 8 tags",
        {
            "hf_tokembed": lambda: model.embedding(input_ids, mask, token_embeddings=table),
            "MiniLM": lambda: model.backbone.base_model(input_ids, mask),
        },
    )


def run() -> list[dict]:
    torch.manual_seed(0)
    return against_lookups() + share_of_minilm()


if __name__ == "__main__":
    results = run()
    for ours, other in zip(results[::2], results[1::2], strict=True):
        mine, theirs = (1000 * statistics.median(result["seconds"]) for result in (ours, other))
        print(f"{ours['workload']}: {mine:.1f} ms, {other['contestant']} {theirs:.1f} ms, ratio {mine / theirs:.3f}")
