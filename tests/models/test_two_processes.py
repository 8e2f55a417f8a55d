"""DDP, FSDP and tensor parallelism over gloo on loopback, and an adapter in a new process."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
import two_processes
from peft import LoraConfig, get_peft_model
from tiny_models import ALL_HEADS, TAGGED, encode, letters, needs_later_torch

import hf_tokembed as te

pytestmark = pytest.mark.unsanitized


@pytest.fixture(scope="module")
def outcomes(checkpoint, tmp_path_factory):
    folder, tok = tmp_path_factory.mktemp("two"), letters()
    torch.manual_seed(0)
    sources = {family: (head, checkpoint(family, head)) for family, head in two_processes.MODELS.items()}
    sources["tied"] = "CausalLM", checkpoint("llama", "CausalLM", tie_word_embeddings=True)
    for name, (head, source) in sources.items():
        model = ALL_HEADS[head].ours.from_backbone(source, tok, tags=["A", "B"])
        torch.nn.init.normal_(model.embedding.segment_embeddings.weight, std=0.2)
        model.resize_token_embeddings(36)  # Tensor parallelism halves the output table.
        model.save_pretrained(folder / name)

    shutil.copytree(checkpoint("llama", "CausalLM"), folder / "stock")
    base = te.TokEmbedForCausalLM.from_backbone(folder / "stock", tok, tags=["A", "B"])
    adapted = get_peft_model(base, LoraConfig(target_modules=["q_proj"], init_lora_weights=False))
    adapted.save_pretrained(folder / "adapter", save_embedding_layers=False)
    ids = encode(tok, TAGGED[0]).input_ids
    torch.save((ids, adapted(ids).logits.detach()), folder / "logits.pt")

    shared = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [sys.executable, two_processes.__file__, rank, folder],
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2"},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return folder


def marked(scenario):
    return pytest.param(scenario, marks=needs_later_torch) if scenario.startswith(("fsdp2", "tensor")) else scenario


@pytest.mark.parametrize("scenario", [marked(name) for name in two_processes.SCENARIOS])
def test_two_processes_agree_with_one(outcomes, scenario):
    for rank in "01":
        if failure := (outcomes / f"{scenario}.{rank}").read_text():
            pytest.fail(failure, pytrace=False)
