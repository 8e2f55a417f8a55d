"""The models on what `load_tokenizer` gives for tokenizers that are not word pieces."""

import pytest
import torch
from tiny_models import ALL_HEADS, stock_config

import hf_tokembed as te

SEGMENTS = [["We <A>saw</A>", "the <A>old house</A>", "there"], ["yes", "no"]]


@pytest.mark.parametrize(
    ("name", "family", "head"),
    [
        ("google-t5/t5-small", "t5", "Seq2SeqLM"),
        ("FacebookAI/roberta-base", "bart", "Seq2SeqLM"),
        ("FacebookAI/roberta-base", "roberta", "SequenceClassification"),
        ("openai-community/gpt2", "gpt2", "CausalLM"),
    ],
)
def test_each_token_gets_its_segment_and_tags_in_both_modes(name, family, head):
    tok = te.load_tokenizer(name, tags=["A"], padding_side="left")
    tok.pad_token = tok.pad_token or tok.eos_token
    model = ALL_HEADS[head].ours(te.TokEmbedConfig.for_tokenizer(tok, text_config=stock_config(family))).eval()
    table, segments, outputs = model.get_input_embeddings(), model.embedding.segment_embeddings, []
    torch.nn.init.normal_(segments.weight)
    model.embedding.register_forward_hook(lambda layer, args, output: outputs.append(output))
    for mode in (True, False):
        model.config.tag_tokens = tok.tag_tokens = mode
        inputs = tok(segments=SEGMENTS, padding=True, return_tensors="pt")
        model.generate(**inputs, max_new_tokens=1) if model.can_generate() else model(**inputs)
        ids = inputs.input_ids
        inside = [[tok.decode([id_]).strip() in ("saw", "old", "house") for id_ in row] for row in ids.tolist()]
        tags = torch.tensor(inside)[..., None] * table(torch.tensor(tok.tag_ids["A"][0]))
        assert sum(inside[0]) == 3
        assert inputs.segment_ids[:, -1].tolist() == [2, 1]
        torch.testing.assert_close(outputs.pop(), table(ids) + segments(inputs.segment_ids) + tags)
