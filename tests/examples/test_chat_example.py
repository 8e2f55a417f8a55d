"""The example on chats runs from start to end, on a tiny model."""

import json
import runpy
from pathlib import Path

import pytest
import torch
from transformers import BertTokenizer, LlamaConfig, LlamaForCausalLM

EXAMPLE = Path(__file__).parents[2] / "scripts" / "examples" / "chat_fine_tuning.py"
TEMPLATE = "{% for m in messages %}{{ m.content }} {{ '[SEP]' if m.role == 'assistant' else '[MASK]' }}{% endfor %}"


@pytest.mark.parametrize(
    ("flags", "served"),
    [([], "TokEmbedForCausalLM, given input_ids, attention_mask, segment_ids\n"), (["--trl"], "LlamaForCausalLM")],
)
def test_a_model_learns_the_assistants_answer_and_gives_it_after_loading(tmp_path, monkeypatch, capsys, flags, served):
    vocab = {piece: id for id, piece in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"])}
    names = ["input_ids", "attention_mask"]
    BertTokenizer(vocab, eos_token="[SEP]", chat_template=TEMPLATE, model_input_names=names).save_pretrained(tmp_path)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    LlamaForCausalLM(LlamaConfig(vocab_size=7, eos_token_id=3, **sizes)).save_pretrained(tmp_path)
    data = tmp_path / "chats.jsonl"
    data.write_text(json.dumps({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}))
    options = ["--model", tmp_path, "--steps", 20, "--rate", 0.05, "--question", "a", *flags]
    monkeypatch.setattr("sys.argv", [EXAMPLE.name, *map(str, [data, *options])])
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)  # TRL reports each trainer
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    output = capsys.readouterr().out
    assert "the trainer has our labels: True" in output
    assert served in output
    assert output.endswith("cached equals uncached: True\nb\n")
