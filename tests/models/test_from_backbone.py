"""A model starts out equal to its checkpoint, and what cannot be served is refused."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from tiny_models import DECODERS, FAMILY_HEADS, HEADS, PLAIN, TAGGED, TOKENS, encode, stock_config, stock_tokenizer
from transformers import AutoModel

import hf_tokembed as te


def assert_equals_checkpoint(ours, stock, tok, texts):
    """Compare every output, for pairs padded on either side. Tags have added logits, which are left out."""
    for side in ("left", "right"):
        inputs = encode(tok, texts, texts[::-1], padding_side=side)
        typed = getattr(stock.config, "type_vocab_size", 0) > 1
        stock_inputs = {name: value for name, value in inputs.items() if typed or name != "token_type_ids"}
        with torch.no_grad():
            found, expected = (
                ours(**inputs, output_hidden_states=True),
                stock(**stock_inputs, output_hidden_states=True),
            )
        assert found.keys() == expected.keys()
        for name in expected.keys() - {"cache", "past_key_values"}:
            value = found[name][..., : expected[name].shape[-1]] if name == "logits" else found[name]
            torch.testing.assert_close(value, expected[name], atol=1e-5, rtol=0)


@pytest.mark.parametrize(("family", "head"), FAMILY_HEADS)
def test_untagged_text_gives_the_checkpoints_output(checkpoint, tok, family, head):
    folder = checkpoint(family, head)
    ours = HEADS[head].ours.from_backbone(folder, tok, tags=["A", "B"])
    assert_equals_checkpoint(ours, HEADS[head].auto.from_pretrained(folder), tok, PLAIN)


@pytest.mark.parametrize(
    ("family", "head", "options"),
    [
        ("albert", "MaskedLM", {"embedding_size": 8}),  # a table narrower than the model
        ("rembert", "MaskedLM", {"input_embedding_size": 8, "output_embedding_size": 8}),
        ("gemma", "CausalLM", {"head_dim": 8, "num_key_value_heads": 2}),  # a table that scales its rows
        ("opt", "CausalLM", {"ffn_dim": 32, "word_embed_proj_dim": 8}),  # a head that bypasses its base model
        ("esm", "MaskedLM", {"token_dropout": True, "mask_token_id": 4}),  # vectors that depend on all the ids
        ("bloom", "CausalLM", {}),  # no position ids
        ("big_bird", "QuestionAnswering", {"sep_token_id": 2, "attention_type": "original_full"}),  # a head reading ids
        ("bert", "MaskedLM", {"tie_word_embeddings": False}),
    ],
)
def test_unusual_families_equal_their_checkpoints_also_after_a_save(checkpoint, tok, tmp_path, family, head, options):
    folder = checkpoint(family, head, **options)
    HEADS[head].ours.from_backbone(folder, tok, tags=["A"]).save_pretrained(tmp_path)
    ours, stock = (HEADS[head].auto.from_pretrained(path) for path in (tmp_path, folder))
    assert_equals_checkpoint(ours, stock, tok, PLAIN)


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "Model"),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "SequenceClassification"),
        ("distilbert/distilgpt2", "CausalLM"),
    ],
)
def test_real_checkpoints_are_matched(name, head):
    tok = te.load_tokenizer(name)
    tok.pad_token = tok.pad_token or tok.eos_token
    ours = HEADS[head].ours.from_backbone(name, tok, tags=["PER"])
    assert_equals_checkpoint(ours, HEADS[head].auto.from_pretrained(name), tok, ["Ada wrote a fine program.", "No"])


@pytest.mark.parametrize("family", ["mpnet", "roberta"])
def test_padding_without_a_mask_is_numbered_as_in_the_checkpoint(checkpoint, tok, family):
    ours, stock = te.TokEmbedModel.from_backbone(checkpoint(family), tok), AutoModel.from_pretrained(checkpoint(family))
    input_ids = encode(tok, PLAIN, padding_side="left").input_ids
    torch.testing.assert_close(ours(input_ids)[0], stock(input_ids)[0])


@pytest.mark.parametrize("family", ["bert", *DECODERS])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_the_backbone_keeps_its_padding_and_causal_masks(build, tok, family, attention):
    model = build(family, attn_implementation=attention)
    assert model.config.text_config is model.backbone.base_model.config
    assert model.config._attn_implementation == model.config.text_config._attn_implementation == attention
    alone = model(**encode(tok, "h i")).last_hidden_state[0]
    torch.testing.assert_close(model(**encode(tok, PLAIN)).last_hidden_state[1, :4], alone)
    if family in DECODERS:
        torch.testing.assert_close(model(**encode(tok, "h z")).last_hidden_state[0, :2], alone[:2])


def test_a_config_built_from_a_live_models_config_leaves_that_model_alone(checkpoint, tok):
    live = AutoModel.from_pretrained(checkpoint("gpt2"), attn_implementation="eager")
    before = live.config.to_dict()
    config = te.TokEmbedConfig.for_tokenizer(tok, text_config=live.config, tags=["A"], num_labels=5)
    assert (live.config.to_dict(), live.config._attn_implementation) == (before, "eager")
    assert te.TokEmbedModel(config).backbone.base_model.config._attn_implementation == "eager"


@pytest.mark.parametrize("family", DECODERS)
def test_a_decoder_classifier_reads_each_rows_last_real_token(build, tok, family):
    model = build(family, "SequenceClassification")
    alone = model(**encode(tok, TAGGED[1])).logits[0]
    torch.testing.assert_close(model(**encode(tok, TAGGED)).logits[1], alone)


def test_label_settings_reach_the_stock_head(checkpoint, build, tok, tmp_path):
    inputs, kind = encode(tok, PLAIN), te.TokEmbedForSequenceClassification
    build("bert").save_pretrained(tmp_path)
    labels = {"num_labels": 5, "problem_type": "multi_label_classification"}
    targets = torch.eye(5)[:3]
    for model in (
        kind.from_backbone(checkpoint("bert"), tok, **labels),
        kind.from_pretrained(tmp_path, **labels),
        kind(te.TokEmbedConfig.for_tokenizer(tok, text_config=stock_config("bert"), **labels)),
        kind(te.TokEmbedConfig.for_tokenizer(tok, text_config=stock_config("bert", **labels))),
    ):
        out = model(**inputs, labels=targets)
        assert (model.config.num_labels, out.logits.shape) == (5, (3, 5))
        torch.testing.assert_close(out.loss, torch.nn.functional.binary_cross_entropy_with_logits(out.logits, targets))


def test_settings_changed_later_reach_the_backbone(build, tok):
    model = build("gpt2", "SequenceClassification")
    model.config.pad_token_id, model.config.output_hidden_states = 3, True
    assert model.backbone.config.pad_token_id == 3
    assert len(model(**encode(tok, "a b")).hidden_states) == 3


@pytest.mark.parametrize("change", [{"scale": 2.0}, {"use_tags": False}, {"sep_token_id": 6}, {"pad_token_id": 6}])
def test_settings_changed_later_reach_the_layer_as_they_do_on_loading(build, tok, tmp_path, change):
    model, input_ids = build("gpt2"), encode(tok, TAGGED).input_ids
    before = model(input_ids)[0]
    model.config.update(change)
    after = model(input_ids)[0]
    model.save_pretrained(tmp_path)
    assert not torch.equal(after, before)
    assert torch.equal(after, AutoModel.from_pretrained(tmp_path)(input_ids)[0])


@pytest.mark.parametrize("change", [{"max_segments": 2}, {"pool_mode": "max"}, {"pool_tags": ["B"]}])
def test_a_late_change_that_needs_other_weights_is_refused(build, tok, tmp_path, change):
    model = build("bert", "SequenceClassification", pool_tags=["A"])
    model.config.update(change)
    for call in (lambda: model(**encode(tok, "a")), lambda: model.save_pretrained(tmp_path)):
        with pytest.raises(ValueError, match=r"became .* after the"):
            call()


def test_the_backbone_is_fed_the_layers_output(build, tok):
    model, inputs = build("bert"), encode(tok, TAGGED)
    vectors = model.embedding(inputs.input_ids, token_embeddings=model.get_input_embeddings())
    assert not torch.allclose(vectors, model.get_input_embeddings()(inputs.input_ids))
    expected = model.backbone.bert(inputs_embeds=vectors, attention_mask=inputs.attention_mask)
    torch.testing.assert_close(model(**inputs).last_hidden_state, expected.last_hidden_state)


def test_without_the_tag_term_tags_are_plain_tokens_and_spans_are_ignored(build, tok):
    model, inputs = build("bert", use_tags=False, max_segments=0), encode(tok, TAGGED)
    spans = torch.tensor([[[1, 2, model.config.tag_ids["A"][0]]]] * 2)
    torch.testing.assert_close(model(**inputs, tag_spans=spans)[0], model.backbone.bert(**inputs)[0])


@pytest.mark.parametrize("spare_rows", [0, 9])
def test_tag_rows_are_distinct_and_at_the_tables_spread(checkpoint, tok, tmp_path, spare_rows):
    stock = transformers.AutoModelForCausalLM.from_pretrained(checkpoint("llama", "CausalLM"))
    stock.resize_token_embeddings(len(TOKENS) + spare_rows)  # Spare rows all start at the table's mean.
    stock.save_pretrained(tmp_path)
    model = te.TokEmbedForCausalLM.from_backbone(tmp_path, tok, tags=["A", "B"])
    for table in (model.get_input_embeddings().weight, model.get_output_embeddings().weight):
        assert len(table) == len(TOKENS) + max(4, spare_rows)
        distances = torch.pdist(table[len(TOKENS) :][:4]) / torch.pdist(table[: len(TOKENS)]).mean()
        assert 0.4 < distances.min() < distances.max() < 2


def test_tags_that_the_checkpoint_was_trained_with_keep_their_rows(checkpoint, tok):
    tok.add_tokens(["<A>", "</A>"])
    folder = checkpoint("bert", vocab_size=len(tok))
    model = te.TokEmbedModel.from_backbone(folder, tok, tags=["A"])
    assert model.config.tag_ids == {"A": [len(TOKENS), len(TOKENS) + 1]}
    assert torch.equal(*(m.get_input_embeddings().weight for m in (model, AutoModel.from_pretrained(folder))))


def test_the_base_model_of_a_head_shares_its_weights_and_changes_none(build, tok):
    model, inputs = build("roberta", "TokenClassification"), encode(tok, TAGGED)
    expected = model(**inputs, output_hidden_states=True).hidden_states[-1]
    base = model.base_model
    assert isinstance(base, te.TokEmbedModel)
    assert set(base.parameters()) == set(model.parameters()) - set(model.backbone.classifier.parameters())
    torch.testing.assert_close(base(**inputs).last_hidden_state, expected)


def test_taking_the_base_model_keeps_the_pooler_of_a_model_whose_config_is_shared(tok):
    config = te.TokEmbedConfig.for_tokenizer(tok, text_config=stock_config("bert"))
    classifier = te.TokEmbedForSequenceClassification(config)
    te.TokEmbedForMaskedLM(config)
    assert classifier.base_model(**encode(tok, "a")).pooler_output is not None


@pytest.mark.parametrize(
    ("config", "head", "message"),
    [
        (transformers.T5Config(), "TokenClassification", "'t5' is an encoder-decoder.*TokEmbedForSeq2SeqLM"),
        (transformers.MarianConfig(share_encoder_decoder_embeddings=False), "Model", "a vocabulary of its own"),
        (transformers.ViTConfig(), "Model", "'vit' cannot be a backbone: it takes no input_ids"),
        (transformers.CLIPConfig(), "Model", "its output has no last_hidden_state"),
        (transformers.Wav2Vec2Config(), "Model", "it takes no input_ids"),
        (transformers.GPT2Config(), "MaskedLM", "no AutoModelForMaskedLM for 'gpt2'"),
    ],
)
def test_other_backbones_are_refused_before_weights_are_read(tok, tmp_path, config, head, message):
    config.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=message):
        HEADS[head].ours.from_backbone(tmp_path, tok, tags=["A"])
    assert len(tok) == len(TOKENS)


def test_an_encoder_is_a_causal_model_only_as_a_decoder(checkpoint, tok):
    with pytest.raises(ValueError, match="is_decoder=True"):
        te.TokEmbedForCausalLM.from_backbone(checkpoint("bert", "MaskedLM"), tok)
    assert te.TokEmbedForCausalLM.from_backbone(checkpoint("bert", "MaskedLM"), tok, is_decoder=True).can_generate()


def test_from_pretrained_sends_a_stock_folder_to_from_backbone(checkpoint):
    with pytest.raises(ValueError, match=r"a 'bert' model.*from_backbone"):
        te.TokEmbedModel.from_pretrained(checkpoint("bert"))


@pytest.mark.parametrize("rows", [20, 2000])
def test_a_tokenizer_of_another_size_than_the_checkpoint_draws_a_warning(checkpoint, tok, rows):
    with pytest.warns(UserWarning, match=rf"31 tokens, but .* was trained with {rows}\."):
        te.TokEmbedModel.from_backbone(checkpoint("bert", vocab_size=rows), tok)


def test_a_checkpoint_that_lacks_only_a_special_token_draws_none(checkpoint, tok, recwarn):
    tok.mask_token = "z"
    te.TokEmbedModel.from_backbone(checkpoint("bert", vocab_size=30), tok)
    assert not recwarn


@pytest.mark.parametrize("has_layer", [False, True])
def test_a_tokenizer_with_other_ids_than_the_checkpoints_own_is_refused(checkpoint, tok, tmp_path, recwarn, has_layer):
    shutil.copytree(checkpoint("bert"), tmp_path, dirs_exist_ok=True)
    if has_layer:
        te.TokEmbedModel.from_backbone(checkpoint("bert"), tok).save_pretrained(tmp_path)
    tok.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="another vocabulary: there 'a' has the id 5, and in this tokenizer 30"):
        te.TokEmbedModel.from_backbone(tmp_path, te.WordPieceTokenizer([*TOKENS[:5], *reversed(TOKENS[5:])]))
    renamed_and_longer = te.WordPieceTokenizer([*TOKENS[:-1], "zebra", "more"])
    assert te.TokEmbedModel.from_backbone(tmp_path, renamed_and_longer).config.vocab_size == 32
    assert not recwarn


@pytest.mark.parametrize("name", ["vocab.txt", "vocab.json"])
def test_a_checkpoint_from_before_tokenizer_json_refuses_another_vocabulary_too(checkpoint, tok, tmp_path, name):
    shutil.copytree(checkpoint("bert"), tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text("\n".join(TOKENS) if name == "vocab.txt" else json.dumps(tok.get_vocab()))
    with pytest.raises(ValueError, match="another vocabulary: there 'a' has the id 5, and in this tokenizer 30"):
        te.TokEmbedModel.from_backbone(tmp_path, te.WordPieceTokenizer([*TOKENS[:5], *reversed(TOKENS[5:])]))
    assert te.TokEmbedModel.from_backbone(tmp_path, tok).config.vocab_size == len(tok)


def test_a_special_token_cannot_be_a_tag(checkpoint, tok):
    for each in (tok, transformers.ByT5Tokenizer()):
        each.add_special_tokens({"bos_token": "<s>", "eos_token": "</s>"})
        with pytest.raises(ValueError, match="s> is one of the tokenizer's special tokens"):
            te.TokEmbedModel.from_backbone(checkpoint("llama"), each, tags=["s"])


def test_a_stock_tokenizer_takes_tags_only_through_load_tokenizer(checkpoint):
    stock = stock_tokenizer()
    with pytest.raises(ValueError, match=r"BertTokenizer would take the tags \['A'\].*load_tokenizer\(tokenizer\)"):
        te.TokEmbedModel.from_backbone(checkpoint("bert"), stock, tags=["A"])
    with pytest.raises(ValueError, match="load_tokenizer"):
        te.TokEmbedConfig.for_tokenizer(stock, embedding_dim=4, tags=["A"])
    assert len(stock) == len(TOKENS)
    assert te.TokEmbedModel.from_backbone(checkpoint("bert"), stock).config.sep_token_id == stock.sep_token_id


def test_a_tokenizer_that_load_tokenizer_refuses_gets_its_tags_as_added_tokens(checkpoint):
    tok = transformers.ByT5Tokenizer(extra_ids=0)
    folder = checkpoint("t5", "Seq2SeqLM", vocab_size=len(tok), pad_token_id=0)
    model = te.TokEmbedForSeq2SeqLM.from_backbone(folder, tok, tags=["A"])
    opener, closer = model.config.tag_ids["A"]
    ids, table = encode(tok, "<A>a</A>a").input_ids, model.get_input_embeddings()
    assert ids[0, [0, 2]].tolist() == [opener, closer]
    vectors = model.get_encoder().eval()(ids, output_hidden_states=True).hidden_states[0][0]
    torch.testing.assert_close(vectors[1] - vectors[3], table.weight[opener])
    assert (model.config.sep_token_id, model.config.sep_count) == (tok.eos_token_id, 1)


def test_a_folder_whose_tags_are_added_tokens_goes_on_with_its_stock_tokenizer():
    folder, kind = Path(__file__).parents[1] / "saved/model/stock_tokenizer", te.TokEmbedForSequenceClassification
    tok = transformers.AutoTokenizer.from_pretrained(folder)
    models, inputs = (kind.from_backbone(folder, tok), kind.from_pretrained(folder)), encode(tok, "a<A>b</A>", "c")
    assert torch.equal(*(model(**inputs).logits for model in models))
    with pytest.raises(ValueError, match="load_tokenizer"):
        kind.from_backbone(folder, tok, tags=["B"])


def test_the_checkpoint_of_a_t5_encoder_gives_that_encoders_output(tok, tmp_path):
    stock = transformers.T5EncoderModel(stock_config("t5")).eval()
    stock.save_pretrained(tmp_path)
    inputs = encode(tok, PLAIN, return_token_type_ids=False)
    torch.testing.assert_close(te.TokEmbedModel.from_backbone(tmp_path, tok)(**inputs)[0], stock(**inputs)[0])


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_an_encoder_decoder_classifies_as_its_checkpoint_does(checkpoint, tok, family):
    folder = checkpoint(family, "SequenceClassification", eos_token_id=2)
    model = te.TokEmbedForSequenceClassification.from_backbone(folder, tok, tags=["A"])
    stock, inputs = HEADS["SequenceClassification"].auto.from_pretrained(folder), encode(tok, PLAIN)
    torch.testing.assert_close(model(**inputs).logits, stock(inputs.input_ids, inputs.attention_mask).logits)
    assert len(te.embed(model, tok, PLAIN)) == len(PLAIN)
    with pytest.raises(ValueError, match="is an encoder-decoder"):
        te.TokEmbedForSequenceClassification.from_backbone(folder, tok, pool_tags=["A"])


def test_big_bird_keeps_the_attention_that_it_was_loaded_with(checkpoint, tok):
    folder = checkpoint("big_bird", block_size=2, num_random_blocks=1)
    model, stock = te.TokEmbedModel.from_backbone(folder, tok), AutoModel.from_pretrained(folder)
    assert model.backbone.base_model.attention_type == "block_sparse"
    inputs = encode(tok, "a b c " * 7)  # 23 tokens, which it pads to whole blocks
    torch.testing.assert_close(model(**inputs)[0], stock(**inputs)[0])


def test_buffers_that_a_backbone_fills_from_above_survive_a_save(checkpoint, tok, tmp_path):
    sizes = {"mamba_d_ssm": 16, "mamba_n_heads": 2, "mamba_d_state": 4, "mamba_chunk_size": 4, "num_key_value_heads": 2}
    folder = checkpoint("falcon_h1", "CausalLM", ssm_multipliers=[2.0, 3.0, 4.0, 5.0, 6.0], **sizes)
    model = te.TokEmbedForCausalLM.from_backbone(folder, tok)
    model.save_pretrained(tmp_path)
    loaded, ids = te.TokEmbedForCausalLM.from_pretrained(tmp_path), encode(tok, PLAIN[0]).input_ids
    torch.testing.assert_close(dict(loaded.named_buffers()), dict(model.named_buffers()))
    assert torch.equal(loaded(ids).logits, model(ids).logits)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"tags": ["<PER>"]}, ValueError, "cannot name a tag"),
        ({"tokenizer": "bert-base-uncased"}, TypeError, "Expected a Hugging Face tokenizer"),
        ({"name": torch.nn.Identity()}, TypeError, "a hub name or a folder"),
    ],
)
def test_slips_in_the_arguments_are_named(checkpoint, arguments, error, message):
    with pytest.raises(error, match=message):
        te.TokEmbedModel.from_backbone(**{"name": checkpoint("bert"), "tokenizer": stock_tokenizer()} | arguments)
