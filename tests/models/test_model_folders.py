"""Saving, and loading through the Auto classes."""

import copy
import errno
import json
import pickle
import subprocess
import sys

import pytest
import torch
import transformers
from tiny_models import FAMILY_HEADS, HEADS, TAGGED, encode
from transformers import AutoConfig, AutoModel

import hf_tokembed as te


def load_whole(auto_class, folder):
    model, report = auto_class.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"]
    assert not report["mismatched_keys"]
    return model


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(("family", "head"), FAMILY_HEADS)
def test_a_folder_loads_into_its_auto_class_and_into_auto_model(build, tok, tmp_path, family, head):
    model, inputs = build(family, head), encode(tok, TAGGED)
    model.save_pretrained(tmp_path)
    loaded = load_whole(HEADS[head].auto, tmp_path)
    assert type(loaded) is HEADS[head].ours
    assert len(list(loaded.parameters())) == len(list(model.parameters()))  # Tied tables are still tied.
    assert torch.equal(loaded(**inputs)[0], model(**inputs)[0])
    assert torch.equal(load_whole(AutoModel, tmp_path)(**inputs)[0], model.base_model(**inputs)[0])


@pytest.mark.parametrize("head", ["SequenceClassification", "QuestionAnswering"])
@pytest.mark.parametrize("family", ["bert", "llama"])
def test_a_base_folder_loads_under_a_head_with_only_the_head_new(build, tok, tmp_path, family, head):
    model, inputs = build(family), encode(tok, TAGGED)
    model.save_pretrained(tmp_path)
    loaded, report = HEADS[head].auto.from_pretrained(tmp_path, output_loading_info=True)
    assert {key.split(".")[1] for key in report["missing_keys"]} <= {"classifier", "score", "qa_outputs"}
    assert torch.equal(loaded.base_model(**inputs)[0], model(**inputs)[0])


def test_the_layer_alone_is_a_model(tok, tmp_path):
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, embedding_dim=8, scale=3, tags=["B", "A"]))
    inputs = encode(tok, TAGGED)
    table, segments = model.embedding.token_embeddings.weight, model.embedding.segment_embeddings.weight
    a, b, c = tok.convert_tokens_to_ids(["<A>", "<B>", "c"])
    out = model(**inputs).last_hidden_state
    torch.testing.assert_close(out[0, 5], 3 * table[c] + segments[0] + table[a] + table[b])
    model.save_pretrained(tmp_path)
    assert isinstance(AutoConfig.from_pretrained(tmp_path), te.TokEmbedConfig)
    assert torch.equal(load_whole(AutoModel, tmp_path)(**inputs, return_dict=False)[0], out)
    with pytest.raises(ValueError, match="needs a backbone"):
        transformers.AutoModelForMaskedLM.from_pretrained(tmp_path)


def test_other_checkpoints_load_as_before(checkpoint):
    assert type(AutoModel.from_pretrained(checkpoint("bert"))) is transformers.BertModel
    assert transformers.GPT2LMHeadModel in transformers.MODEL_FOR_CAUSAL_LM_MAPPING.values()


def test_copies_give_the_same_output(build, tok):
    model, inputs = build("gpt2", "SequenceClassification"), encode(tok, TAGGED)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.config.text_config is twin.backbone.config
        assert torch.equal(twin(**inputs).logits, model(**inputs).logits)


NO_IMPORT = """
import sys, torch, transformers
folder, again = sys.argv[1:]
try:
    transformers.AutoModel.from_pretrained(folder, trust_remote_code=False)
except ValueError as error:
    print("refused:", "trust_remote_code" in str(error), "hf_tokembed" in sys.modules)
model = transformers.AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)
print(type(model).__name__, type(transformers.AutoModel.from_pretrained(folder, trust_remote_code=True)).__name__)
print(model.generate(torch.tensor([[0, 31, 5]]), max_new_tokens=5).tolist())
model.save_pretrained(again)
"""


def test_a_folder_loads_with_trust_remote_code_and_no_import(build, tmp_path, monkeypatch):
    model, folder, again = build("gpt2", "CausalLM"), tmp_path / "first", tmp_path / "again"
    model.save_pretrained(folder)
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    result = subprocess.run([sys.executable, "-c", NO_IMPORT, folder, again], capture_output=True, text=True)
    assert result.stdout.splitlines() == [
        "refused: True False",
        "TokEmbedForCausalLM TokEmbedModel",
        str(model.generate(torch.tensor([[0, 31, 5]]), max_new_tokens=5).tolist()),
    ], result.stderr
    assert contents(again).keys() == contents(folder).keys()


def test_a_failed_save_leaves_the_earlier_one_whole(build, tmp_path, monkeypatch):
    def fill_the_disk(tensors, path, metadata):
        with open(path, "wb") as file:
            file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    build("bert").save_pretrained(tmp_path)
    before, other = contents(tmp_path), build("gpt2")
    monkeypatch.setattr(transformers.modeling_utils, "safe_save_file", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        other.save_pretrained(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("shard_sizes", [("1GB", "8KB"), ("8KB", "1GB"), ("4KB", "8KB")])
def test_saving_again_leaves_no_stale_weights_and_keeps_other_files(build, tmp_path, shard_sizes):
    folder, fresh = tmp_path / "folder", tmp_path / "fresh"
    build("bert").save_pretrained(folder, variant="old")
    for size in shard_sizes:
        model = build("bert")
        model.save_pretrained(folder, max_shard_size=size)
    model.save_pretrained(fresh, max_shard_size=size)
    assert contents(folder).keys() == contents(fresh).keys() | {"model.old.safetensors"}


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_truncated_file_is_named(build, tmp_path, name):
    build("bert").save_pretrained(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-50])
    with pytest.raises(OSError, match=name):
        AutoModel.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tokembed_format": 4}, "format 4.*Upgrade hf_tokembed"),
        ({"tokembed_format": "1"}, "not a format version"),
        ({"tag_ids": {"A": [31]}}, "tag_ids"),
        ({"tag_ids": {"A": [31, 99]}}, "99"),
        ({"tag_ids": [[31, 32]]}, "tag_ids"),
        ({"tag_tokens": "no"}, "tag_tokens"),
        ({"pool_tags": ["C"]}, "pool_tags"),
        ({"max_segments": "many"}, "max_segments"),
        ({"embedding_dim": 7}, "embedding_dim"),
        ({"text_config": {"model_type": "unheard-of"}}, "unheard-of"),
    ],
)
def test_an_edited_config_is_named(build, tmp_path, changes, message):
    build("bert").save_pretrained(tmp_path)
    edit_config(tmp_path, **changes)
    with pytest.raises(ValueError, match=rf"config\.json.*{message}"):
        AutoModel.from_pretrained(tmp_path)


def test_a_config_needs_a_width_and_only_one(tok):
    with pytest.raises(ValueError, match="Give embedding_dim="):
        te.TokEmbedConfig.for_tokenizer(tok)
    with pytest.raises(ValueError, match=r"embedding_dim is 8, but .* 768 wide"):
        te.TokEmbedConfig.for_tokenizer(tok, embedding_dim=8, text_config=transformers.BertConfig())
    with pytest.raises(ValueError, match="for_tokenizer"):
        te.TokEmbedModel(te.TokEmbedConfig())
