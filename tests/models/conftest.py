import pytest
import torch
from tiny_models import ALL_HEADS, letters, stock_config


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """`checkpoint(family, head)` is the folder of a stock model with random weights, standing in for a trained one."""
    folders = {}

    def save(family, head="Model", **options):
        key = repr((family, head, options))
        if key not in folders:
            with torch.random.fork_rng():
                torch.manual_seed(1)
                model = ALL_HEADS[head].auto.from_config(stock_config(family, **options))
                with torch.no_grad():  # Biases start at zero, which would hide a lost one.
                    for parameter in model.parameters():
                        parameter += 0.1 * torch.randn_like(parameter)
            folders[key] = tmp_path_factory.mktemp(family)
            model.save_pretrained(folders[key])
        return folders[key]

    return save


@pytest.fixture
def tok():
    return letters()


@pytest.fixture
def build(checkpoint, tok):
    """`build(family, head)` is our model on that checkpoint, with tags A and B and a segment table that is not zero."""

    def from_backbone(family, head="Model", **options):
        model = ALL_HEADS[head].ours.from_backbone(checkpoint(family, head), tok, tags=["A", "B"], **options)
        if model.embedding.segment_embeddings is not None:
            torch.nn.init.normal_(model.embedding.segment_embeddings.weight, std=0.2)
        return model

    return from_backbone
