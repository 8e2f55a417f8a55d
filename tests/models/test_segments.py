"""The same texts are in the same segments, however they reach the model."""

import random
from pathlib import Path

import pytest
import torch
import transformers
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from tiny_models import ALL_HEADS, encode, needs_later_torch, stock_config, stock_tokenizer, trainer
from transformers import DataCollatorWithFlattening, DataCollatorWithPadding, pipeline

import hf_tokembed as te

Classifier = te.TokEmbedForSequenceClassification
LETTERS = "abcdefgh"
NEED_THE_COLUMN = ["gpt2", "llama", "xlnet"]
FAMILIES = ["bert", "roberta", "t5", "llama with an end token", *NEED_THE_COLUMN]
SEGMENTS = [["a b", "c"], ["d", "e f"]]
LABELS = torch.tensor([0, 1])


def stock_tokenizer_of(family):
    """Each family's own class, and so its own template, on a few letters."""
    if family == "bert":
        return stock_tokenizer()
    if family == "t5":
        pieces = ["<pad>", "</s>", "<unk>", "▁", *(f"▁{letter}" for letter in LETTERS)]
        return transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    if family == "xlnet":  # Its template has a further token after the separator.
        pieces = ["<unk>", "<pad>", "</s>", "<s>", "<cls>", "<sep>", "<mask>", *(f"▁{letter}" for letter in LETTERS)]
        return transformers.XLNetTokenizer(vocab=[(piece, -1.0) for piece in pieces], padding_side="right")
    space = "▁" if family.startswith("llama") else "Ġ"
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", space, *LETTERS, *(space + letter for letter in LETTERS)]
    files = {"vocab": {piece: i for i, piece in enumerate(pieces)}, "merges": [(space, letter) for letter in LETTERS]}
    if family == "roberta":
        return transformers.RobertaTokenizer(**files)
    roles = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "</s>"}
    if family == "gpt2":
        return transformers.GPT2Tokenizer(**files, **roles)
    return transformers.LlamaTokenizer(**files, **roles, add_bos_token=True, add_eos_token=family != "llama")


def fresh(family, kind=Classifier, *, tags=("A",), **settings):
    tok = te.load_tokenizer(stock_tokenizer_of(family), tags=tags, **settings)
    return kind(te.TokEmbedConfig.for_tokenizer(tok, text_config=stock_config(family.split()[0]))), tok


def with_random_segments(family, kind=Classifier, **settings):
    model, tok = fresh(family, kind, **{"return_segment_ids": family in NEED_THE_COLUMN} | settings)
    torch.nn.init.normal_(model.embedding.segment_embeddings.weight)
    return model.eval(), tok


def random_text(rng):
    words = [rng.choice(["{}", "{}", "<A>{}</A>"]).format(rng.choice(LETTERS)) for _ in range(rng.randint(1, 5))]
    return " ".join(words)


@pytest.mark.parametrize("tag_tokens", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_pair_segments_and_a_saved_folders_pipeline_give_the_same_logits(family, tag_tokens, tmp_path):
    rng = random.Random(f"{family} {tag_tokens}")
    model, tok = with_random_segments(family, tag_tokens=tag_tokens, padding_side="right")
    pairs = [[random_text(rng), random_text(rng)] for _ in range(12)]
    as_segments = encode(tok, segments=pairs)
    assert as_segments.segment_ids.amax(-1).tolist() == [1] * len(pairs)
    expected = model(**as_segments).logits
    torch.testing.assert_close(model(**encode(tok, *map(list, zip(*pairs, strict=True)))).logits, expected)

    model.save_pretrained(tmp_path)
    tok.save_pretrained(tmp_path)
    serve = pipeline("text-classification", str(tmp_path), device="cpu", function_to_apply="none", top_k=None)
    for batch_size in (1, 5):
        answers = serve([{"text": first, "text_pair": second} for first, second in pairs], batch_size=batch_size)
        found = [[each["score"] for each in sorted(row, key=lambda each: each["label"])] for row in answers]
        torch.testing.assert_close(torch.tensor(found), expected, atol=1e-5, rtol=0)

    as_one_segment = model(**{**as_segments, "segment_ids": 0 * as_segments.segment_ids}).logits
    assert not torch.isclose(as_one_segment, expected).all(-1).any()


@pytest.mark.parametrize("family", FAMILIES)
def test_training_on_segments_raises_only_where_a_pair_would_lose_them(family):
    model, tok = fresh(family)
    model(**encode(tok, ["a b", "c"], return_segment_ids=True), labels=LABELS)
    if family in NEED_THE_COLUMN:
        for mode, labels in ((model.train, None), (model.eval, LABELS)):
            with pytest.raises(ValueError, match=r"load_tokenizer\(name, return_segment_ids=True\)"):
                mode()(**encode(tok, segments=SEGMENTS), labels=labels)
        assert model(**encode(tok, segments=SEGMENTS)).logits.shape == (2, 2)
        model, tok = fresh(family, return_segment_ids=True)
    model(**encode(tok, segments=SEGMENTS), labels=LABELS).loss.backward()
    assert model.embedding.segment_embeddings.weight.grad.any(-1).nonzero().flatten().tolist() == [1]


@needs_later_torch
def test_compiled_training_raises_too():
    model, tok = fresh("llama")
    with pytest.raises(RuntimeError, match="return_segment_ids=True"):
        torch.compile(model, backend="eager")(**encode(tok, segments=SEGMENTS), labels=LABELS)


@pytest.mark.parametrize("family", ["bert", "roberta", "t5", "llama with an end token"])
def test_the_count_agrees_with_the_column_on_many_segments_and_written_separators(family):
    model, tok = with_random_segments(family, te.TokEmbedModel)
    written = tok.convert_ids_to_tokens(model.config.sep_token_id)
    inputs = encode(tok, segments=[["a", "b c", "d", "e"], [f"a{written}b", f"c{written}{written}d"]])
    column = inputs.pop("segment_ids")
    assert column.max() >= 2
    torch.testing.assert_close(model(**inputs)[0], model(**inputs, segment_ids=column)[0])


def test_a_model_that_needs_the_column_says_so_after_a_save(tmp_path):
    model, tok = with_random_segments("gpt2", te.TokEmbedForCausalLM)
    model.save_pretrained(tmp_path)
    model, bare = type(model).from_pretrained(tmp_path), encode(tok, "a b", return_segment_ids=False)
    for call in (
        lambda: model(**bare),
        lambda: model.base_model(**bare),
        lambda: model.generate(**bare, max_new_tokens=1),
        lambda: pipeline("text-generation", model, tokenizer=tok, device="cpu")("a b", max_new_tokens=1),
        lambda: model(**DataCollatorWithFlattening()([tok("a", "b")])),
    ):
        with pytest.raises(ValueError, match="built for return_segment_ids=True, but its input has no segment_ids"):
            call()
    plain_tok = te.load_tokenizer(tok, return_segment_ids=False)
    assert Classifier.from_backbone(tmp_path, plain_tok).config.segments_from == "column"


@pytest.mark.parametrize("family", ["roberta", "llama with an end token", "gpt2"])
@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"cache_implementation": "static"}])
@pytest.mark.parametrize("as_pair", [True, False])
def test_generation_counts_on_as_one_forward_pass_does(family, options, as_pair):
    tok = te.load_tokenizer(stock_tokenizer_of(family), return_segment_ids=family == "gpt2")
    text_config = stock_config("llama")
    model = te.TokEmbedForCausalLM(te.TokEmbedConfig.for_tokenizer(tok, text_config=text_config)).eval()
    torch.nn.init.normal_(model.embedding.segment_embeddings.weight)
    prompt = encode(tok, "a", "b") if as_pair else encode(tok, segments=[["a", "b"]])
    script, start = tok.convert_tokens_to_ids(["</s>", "c", "</s>", "</s>", "d", "e"]), prompt.input_ids.shape[1]
    out = model.generate(
        **prompt,
        **options,
        prefix_allowed_tokens_fn=lambda _, ids: [script[len(ids) - start]],
        max_new_tokens=len(script),
        eos_token_id=tok.convert_tokens_to_ids("h"),
        output_logits=True,
        return_dict_in_generate=True,
    )
    column = {"segment_ids": torch.tensor([[0] + [1] * 7])} if family == "gpt2" else {}
    whole = model(out.sequences, **column).logits[0, start - 1 : -1]
    torch.testing.assert_close(torch.cat(out.logits), whole, atol=2e-5, rtol=0)


@pytest.mark.parametrize("family", ["roberta", "llama with an end token"])
def test_segments_and_open_tags_restart_with_each_flattened_text(family):
    tok = te.load_tokenizer(stock_tokenizer_of(family), tags=["A"], on_bad_tags="keep")
    model = te.TokEmbedForCausalLM(te.TokEmbedConfig.for_tokenizer(tok, text_config=stock_config("llama"))).eval()
    torch.nn.init.normal_(model.embedding.segment_embeddings.weight)
    rows = [tok("a <A> b"), tok("c", "d </A> e"), tok("</A> <A> <A> f", "g"), tok("h")]
    apart = torch.cat([model(torch.tensor([row.input_ids])).logits for row in rows], 1)
    torch.testing.assert_close(model(**DataCollatorWithFlattening()(rows), use_cache=False).logits, apart)


@pytest.mark.parametrize("family", FAMILIES)
def test_after_training_on_plain_texts_the_backbone_is_the_whole_model(family, tmp_path):
    model, tok = fresh(family, padding_side="right")
    rows = [{**tok(text), "labels": label} for label, text in enumerate(["a b c", "d"])]
    options = {"max_steps": 2, "learning_rate": 0.1, "weight_decay": 0.1}
    trainer(model, rows, tmp_path, collator=DataCollatorWithPadding(tok), **options).train()
    inputs = encode(tok, ["a b c", "e f"])
    assert not model.embedding.segment_embeddings.weight.any()
    assert torch.equal(model.eval().backbone(**inputs).logits, model(**inputs).logits)


@pytest.mark.parametrize(("family", "head"), [("bert", "Model"), ("t5", "Seq2SeqLM"), ("llama", "QuestionAnswering")])
def test_the_backbone_runs_and_saves_as_a_stock_model(family, head, tmp_path):
    model, tok = fresh(family, ALL_HEADS[head].ours)
    inputs = {**encode(tok, "a b c"), **({"decoder_input_ids": torch.tensor([[0, 4]])} if family == "t5" else {})}
    expected = model.eval()(**inputs)[0]
    model.backbone.save_pretrained(tmp_path)
    stock = ALL_HEADS[head].auto.from_pretrained(tmp_path)
    assert type(stock).__module__.startswith("transformers.")
    for each in (model.backbone, stock):
        torch.testing.assert_close(each(**inputs)[0], expected)


def test_packed_plain_texts_train_no_segment():
    model, tok = fresh("llama with an end token", te.TokEmbedForCausalLM, tags=())
    row = te.tokenize_dataset(Dataset.from_dict({"text": ["a b", "c", "d e"]}), tok, pack=10).with_format("torch")[:1]
    model(**row, labels=row["input_ids"]).loss.backward()
    assert not model.embedding.segment_embeddings.weight.grad.any()


@pytest.mark.parametrize("frozen", [False, True])
def test_packed_texts_whose_separators_are_written_train_without_the_setting(frozen):
    model, tok = fresh("gpt2", te.TokEmbedForCausalLM, tags=(), sep_token="<mask>")
    model.embedding.requires_grad_(not frozen)
    texts = Dataset.from_dict({"text": ["a<mask>b c", "d<mask>e f g", "a<mask>b", "c d"]})
    rows = te.tokenize_dataset(texts, tok, pack=8).with_format("torch")[:2]
    assert rows["segment_ids"].tolist() == [[0, 0, 1, 1, 1, 0, 0, 1], [1, 1, 1, 0, 0, 1, 1, 0]]
    assert model(**rows, labels=rows["input_ids"]).loss.requires_grad


@pytest.mark.parametrize("name", ["roberta_pair", "t5_pair"])
def test_an_earlier_folder_keeps_its_count_and_trains_on_segments_only_with_the_setting(name):
    folder = Path(__file__).parents[1] / "saved" / "model" / name
    tok, earlier = te.load_tokenizer(folder), te.TokEmbedModel.from_pretrained(folder)
    model, pair = te.TokEmbedModel.from_backbone(folder, tok), encode(tok, "a b", "c")
    assert torch.equal(model(**pair)[0], earlier(**pair)[0])
    with pytest.raises(ValueError, match="return_segment_ids=True"):
        model.train()(**encode(tok, segments=SEGMENTS))
    tok = te.load_tokenizer(folder, return_segment_ids=True)
    model = te.TokEmbedModel.from_backbone(folder, tok)
    assert torch.equal(model(**encode(tok, "a b", "c"))[0], model(**encode(tok, segments=SEGMENTS[:1]))[0])
    assert model.train()(**encode(tok, segments=SEGMENTS))[0].requires_grad


def test_lora_must_train_the_segment_table_where_only_the_column_parts_the_texts():
    def step(family, **adapter):
        model, tok = fresh(family, return_segment_ids=True)
        model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS", target_modules=["q_proj", "query"], **adapter))
        model(**encode(tok, ["a", "b"]), labels=LABELS)
        model(**encode(tok, segments=SEGMENTS), labels=LABELS).loss.backward()
        return [each.grad for each in model.embedding.parameters() if each.requires_grad]

    with pytest.raises(ValueError, match=r'frozen at zero.*modules_to_save=\["segment_embeddings"\]'):
        step("llama")
    (gradient,) = step("llama", modules_to_save=["segment_embeddings"])
    assert gradient.any(-1).nonzero().flatten().tolist() == [1]
    assert step("bert") == step("roberta") == []  # Their separators tell the texts apart.


@pytest.mark.parametrize("role", ["eos", "bos", "unk"])
@pytest.mark.parametrize("family", ["llama with an end token", "gpt2"])
def test_without_a_mask_a_token_that_also_pads_keeps_its_segment_and_tags(checkpoint, family, role):
    tok = te.load_tokenizer(stock_tokenizer_of(family), tags=["A"], return_segment_ids=family == "gpt2")
    tok.pad_token = getattr(tok, f"{role}_token")
    model = te.TokEmbedForCausalLM.from_backbone(checkpoint("llama", "CausalLM"), tok)
    torch.nn.init.normal_(model.embedding.segment_embeddings.weight)
    inputs = encode(tok, "a", f"<A>b{tok.pad_token}c</A>")
    assert torch.equal(model(**{**inputs, "attention_mask": None}).logits, model(**inputs).logits)
