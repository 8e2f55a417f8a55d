"""Pipelines, sentence-transformers, compilation and devices."""

import random

import pytest
import torch
import transformers
from datasets import Dataset
from sentence_transformers import SentenceTransformer
from tiny_models import FAMILY_HEADS, HEADS, TAGGED, encode, needs_later_torch, stock_config, trainer, word_pieces
from transformers import pipeline

import hf_tokembed as te

TEXT = "a <A> b </A> [SEP] c"


@pytest.fixture
def served(build, tok, tmp_path):
    """A model, and the pipeline loaded from its folder."""

    def load(task, family, head, **options):
        model = build(family, head, **options)
        model.save_pretrained(tmp_path)
        tok.save_pretrained(tmp_path)
        return model, pipeline(task, tmp_path, device="cpu")

    return load


def test_feature_extraction(served, tok):
    model, run = served("feature-extraction", "bert", "Model")
    torch.testing.assert_close(run(TEXT, return_tensors=True), model(**encode(tok, TEXT))[0])


@pytest.mark.parametrize(("family", "pool_tags"), [("bert", None), ("bert", ["A"]), ("gpt2", None)])
def test_text_classification(served, tok, family, pool_tags):
    labels = {"id2label": {0: "no", 1: "yes"}, "label2id": {"no": 0, "yes": 1}}
    model, run = served("text-classification", family, "SequenceClassification", pool_tags=pool_tags, **labels)
    scores, best = model(**encode(tok, TAGGED)).logits.softmax(-1).max(-1)
    assert run(TAGGED, batch_size=2) == [
        {"label": labels["id2label"][label], "score": pytest.approx(score, abs=1e-5)}
        for label, score in zip(best.tolist(), scores.tolist(), strict=True)
    ]


def test_a_pipeline_batches_tags_without_tokens(checkpoint):
    tok = word_pieces("A", "B")
    model = te.TokEmbedForSequenceClassification.from_backbone(checkpoint("bert"), tok, pool_tags=["B"])
    run = pipeline("text-classification", model, tokenizer=tok, device="cpu")
    expected = model(**encode(tok, TAGGED, tag_tokens=False)).logits.softmax(-1).amax(-1).tolist()
    found = [answer["score"] for answer in run(TAGGED, tag_tokens=False, batch_size=2)]
    assert found == pytest.approx(expected, abs=1e-5)


def test_token_classification(served, tok):
    model, run = served("token-classification", "distilbert", "TokenClassification")
    scores = model(**encode(tok, TEXT)).logits[0].softmax(-1).amax(-1).tolist()
    found = {entity["word"]: entity["score"] for entity in run(TEXT)}
    assert [found["b"], found["c"]] == pytest.approx([scores[3], scores[6]], abs=1e-5)


def test_fill_mask(served, tok):
    model, run = served("fill-mask", "roberta", "MaskedLM")
    expected = model(**encode(tok, "a <A> [MASK] </A>")).logits[0, 3].topk(5).indices.tolist()
    assert [guess["token"] for guess in run("a <A> [MASK] </A>")] == expected


def test_text_generation_keeps_the_tags_it_writes(served, tok):
    model, run = served("text-generation", "llama", "CausalLM")
    options = {"max_new_tokens": 4, "do_sample": False, "sequence_bias": [[[model.config.tag_ids["B"][0]], 100.0]]}
    assert run("a <A> b", **options)[0]["generated_text"].replace(" ", "") == "a<A>b" + "<B>" * 4


def test_sentence_transformers_takes_the_mean_of_a_saved_model(build, tok, tmp_path):
    model = build("mpnet")
    model.save_pretrained(tmp_path)
    tok.save_pretrained(tmp_path)
    found = SentenceTransformer(str(tmp_path), device="cpu").encode(TAGGED, convert_to_tensor=True)
    torch.testing.assert_close(found, torch.cat([model(**encode(tok, text))[0].mean(1) for text in TAGGED]))


@pytest.mark.parametrize(("family", "pool_tags"), [("roberta", None), ("bert", ["A"])])
@needs_later_torch
def test_a_whole_model_compiles_as_one_graph_and_exports(build, tok, family, pool_tags):
    model, inputs = build(family, "SequenceClassification", pool_tags=pool_tags), dict(encode(tok, TAGGED))
    expected = model(**inputs).logits
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(**inputs).logits, expected)
    program = torch.export.export(model, (), {name: value.flip(0) for name, value in inputs.items()})
    torch.testing.assert_close(program.module()(**inputs).logits, expected)


@pytest.mark.parametrize("head", [head for family, head in FAMILY_HEADS if family == "bert"])
def test_a_model_runs_on_another_device(tok, head):
    config = te.TokEmbedConfig.for_tokenizer(tok, text_config=stock_config("bert"), tags=["A"])
    out = HEADS[head].ours(config).to("meta")(encode(tok, TAGGED).input_ids.to("meta"))
    assert out[0].is_meta


def test_attention_can_be_switched_and_returned(build, tok):
    model = build("bert", "TokenClassification")
    model.set_attn_implementation("eager")
    assert [layer.shape for layer in model(**encode(tok, "a"), output_attentions=True).attentions] == [(1, 2, 3, 3)] * 2


def test_ids_and_vectors_are_not_mixed(build, tok):
    model, ids = build("bert"), encode(tok, TEXT).input_ids
    vectors = model.embedding(ids, token_embeddings=model.get_input_embeddings())
    assert torch.equal(model(inputs_embeds=vectors)[0], model(ids)[0])
    with pytest.raises(ValueError, match="exactly one of"):
        model(ids, inputs_embeds=vectors)
    with pytest.raises(ValueError, match="need input_ids"):
        model(inputs_embeds=vectors, segment_ids=ids)


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
def test_a_pipeline_serves_a_model_in_the_mode_that_it_was_trained_in(name, tmp_path):
    rng, words = random.Random(0), ["red", "green", "house", "river", "small", "stone"]
    texts, labels = [], [row % 2 for row in range(200)]
    for label in labels:
        first, second, third = rng.choices(words, k=3)
        texts.append(f"{first} <{'AB'[label]}>{second}</{'AB'[label]}> {third}")
    tok = te.load_tokenizer(name, tags=["A", "B"], tag_tokens=False)
    torch.manual_seed(0)
    config = stock_config("bert", vocab_size=tok.vocab_size, pad_token_id=tok.pad_token_id, num_hidden_layers=1)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / "backbone")
    model = te.TokEmbedForSequenceClassification.from_backbone(tmp_path / "backbone", tok, num_labels=2)
    rows = te.tokenize_dataset(Dataset.from_dict({"text": texts, "label": labels}), tok)
    options = {"max_steps": 60, "learning_rate": 2e-2, "collator": transformers.DataCollatorWithPadding(tok)}
    training = trainer(model, rows, tmp_path / "run", **options)
    training.train()
    trained = training.predict(rows).predictions.argmax(-1).tolist()
    assert sum(a == b for a, b in zip(trained, labels, strict=True)) > 190
    training.save_model(tmp_path / "saved")
    served = transformers.pipeline("text-classification", str(tmp_path / "saved"))(texts)
    assert [answer["label"] for answer in served] == [f"LABEL_{label}" for label in trained]
