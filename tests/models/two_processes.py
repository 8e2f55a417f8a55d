"""One of the two processes of test_two_processes.py: `python two_processes.py RANK FOLDER`.

It writes a file for each scenario: empty if that passed, or else with the traceback.
"""

import sys
import traceback
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
from peft import PeftModel
from tiny_models import ALL_HEADS, encode, letters
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from transformers.distributed import DistributedConfig

import hf_tokembed as te

MODELS = {"bert": "TokenClassification", "llama": "CausalLM", "t5": "Seq2SeqLM"}


def units(model):
    """The classes that Trainer would wrap. BERT's include the module around its token table."""
    return {type(module) for module in model.modules() if type(module).__name__ in model._no_split_modules}


def ddp(model):
    return torch.nn.parallel.DistributedDataParallel(model)


def fsdp1(model):
    policy = ModuleWrapPolicy(units(model))
    return FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=torch.device("cpu"), use_orig_params=True)


def fsdp2(model):
    mesh = init_device_mesh("cpu", (2,))
    for module in [module for module in model.modules() if type(module) in units(model)]:
        fully_shard(module, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def load(folder, family, **options):
    return ALL_HEADS[MODELS[family]].ours.from_pretrained(folder / family, **options)


def batch(rows):
    tok = letters("A", "B")
    inputs = encode(tok, [["a <A> b </A> [SEP] c", "<B> d [SEP] e f </B>"][row] for row in rows])
    return {**inputs, "labels": inputs.input_ids % 2}


def trains_as_one_process(wrap, family, folder):
    alone, shared = load(folder, family), wrap(load(folder, family))
    for model, rows in ((alone, [0, 1]), (shared, [distributed.get_rank()])):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            model(**batch(rows)).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    with torch.no_grad():
        torch.testing.assert_close(shared(**batch([0, 1])).logits, alone(**batch([0, 1])).logits, atol=1e-4, rtol=0)


def generates_as_one_process(distribute, folder):
    prompt = batch([0])["input_ids"][:, :4]
    assert torch.equal(*(m.generate(prompt, max_new_tokens=5) for m in (load(folder, "llama"), distribute(folder))))


def shards_a_tied_table(folder):
    plans = ({}, {"distributed_config": DistributedConfig(tp_size=2)})
    whole, sharded = (te.TokEmbedForCausalLM.from_pretrained(folder / "tied", **plan) for plan in plans)
    assert "backbone.model.embed_tokens" in sharded.tp_plan
    ids = batch([0, 1])["input_ids"]
    torch.testing.assert_close(sharded(ids).logits, whole(ids).logits, atol=1e-4, rtol=0)


def an_adapter_finds_its_tag_rows(folder):
    torch.manual_seed(distributed.get_rank() + 100)
    base = te.TokEmbedForCausalLM.from_backbone(folder / "stock", letters(), tags=["A", "B"])
    inputs, expected = torch.load(folder / "logits.pt")
    torch.testing.assert_close(PeftModel.from_pretrained(base, folder / "adapter")(inputs).logits, expected)


SCENARIOS = {
    f"{wrap.__name__}-{family}": partial(trains_as_one_process, wrap, family)
    for wrap in (ddp, fsdp1, fsdp2)
    for family in MODELS
} | {
    "fsdp2-generate": partial(generates_as_one_process, lambda folder: fsdp2(load(folder, "llama"))),
    "tensor-parallel-generate": partial(
        generates_as_one_process, lambda folder: load(folder, "llama", distributed_config=DistributedConfig(tp_size=2))
    ),
    "tensor-parallel-tied": shards_a_tied_table,
    "adapter": an_adapter_finds_its_tag_rows,
}


def main():
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    store = (folder / "store").as_uri()
    distributed.init_process_group("gloo", store, timedelta(seconds=120), world_size=2, rank=rank)
    for name, scenario in SCENARIOS.items():
        try:
            scenario(folder)
            outcome = ""
        except Exception:
            outcome = traceback.format_exc()
        (folder / f"{name}.{rank}").write_text(outcome)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
