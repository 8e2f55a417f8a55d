"""Growing a model: for tags added later, for new word pieces, and by `resize_token_embeddings`."""

import warnings

import pytest
import torch
from tiny_models import HEADS, PLAIN, encode, stock_config, word_pieces
from transformers import AutoModel

import hf_tokembed as te

LANGUAGE_MODELS = [("bert", "MaskedLM"), ("roberta", "MaskedLM"), ("gpt2", "CausalLM"), ("llama", "CausalLM")]


def assert_survives_a_save(model, head, inputs, folder):
    model.save_pretrained(folder)
    assert torch.equal(HEADS[head].auto.from_pretrained(folder)(**inputs)[0], model(**inputs)[0])


@pytest.mark.parametrize(("family", "head"), LANGUAGE_MODELS)
def test_resizing_keeps_the_old_logits_and_the_ties(build, tok, tmp_path, family, head):
    model, inputs = build(family, head), encode(tok, PLAIN)
    before, count = model(**inputs).logits, len(list(model.parameters()))
    table = model.resize_token_embeddings(50, pad_to_multiple_of=16)
    assert table is model.get_input_embeddings()
    assert model.config.vocab_size == model.config.text_config.vocab_size == len(table.weight) == 64
    out = model(**inputs, labels=inputs.input_ids)
    assert out.logits.shape[-1] == 64
    torch.testing.assert_close(out.logits[..., : len(tok)], before)
    assert len(list(model.parameters())) == count
    assert_survives_a_save(model, head, inputs, tmp_path)


@pytest.mark.parametrize("family", ["bert", "roberta", "mpnet"])
@pytest.mark.parametrize("mean_resizing", [True, False])
def test_an_untied_output_bias_follows_a_resize_up_and_down(checkpoint, tok, tmp_path, family, mean_resizing):
    model = te.TokEmbedForMaskedLM.from_backbone(checkpoint(family, "MaskedLM", tie_word_embeddings=False), tok)
    inputs = encode(tok, PLAIN)
    before = model(**inputs).logits
    for size in (40, 35, 20):
        model.resize_token_embeddings(size, mean_resizing=mean_resizing)
        logits = model(**inputs, labels=inputs.input_ids).logits
        assert logits.shape[-1] == size
        torch.testing.assert_close(logits[..., : len(tok)], before[..., :size])
        assert_survives_a_save(model, "MaskedLM", inputs, tmp_path)


def test_new_rows_follow_the_table_or_else_the_initializer_range(build):
    model = build("llama", "CausalLM")
    tables = model.get_input_embeddings(), model.get_output_embeddings()
    for table in tables:
        table.weight.data += 5
    model.resize_token_embeddings(200)
    model.resize_token_embeddings(400, mean_resizing=False)
    for table in tables:
        assert table.weight[100:200].mean().item() == pytest.approx(5, abs=0.1)
        assert table.weight[200:].square().mean().sqrt().item() == pytest.approx(0.2, abs=0.02)


def test_the_layer_alone_resizes_but_keeps_its_tags(tok, tmp_path):
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, embedding_dim=4, tags=["A"]))
    model.resize_token_embeddings(40)
    assert_survives_a_save(model, "Model", {"input_ids": torch.tensor([[31, 39]])}, tmp_path)
    with pytest.raises(ValueError, match="32 tokens would drop the tag 'A'"):
        model.resize_token_embeddings(32)


def test_tables_can_be_replaced(build, tok):
    model = build("llama", "CausalLM")
    table, output = torch.nn.Embedding(len(tok), 16), torch.nn.Linear(16, len(tok))
    model.set_input_embeddings(table)
    model.set_output_embeddings(output)
    model(**encode(tok, "<A> a")).logits.sum().backward()
    assert table.weight.grad.any()
    assert output.weight.grad.any()


@pytest.mark.parametrize(("family", "head"), [*LANGUAGE_MODELS, ("bert", "Model"), (None, "Model")])
def test_tags_added_later_grow_the_model_and_take_effect(tmp_path, family, head):
    tok = word_pieces("A")
    shape = {"text_config": stock_config(family)} if family else {"embedding_dim": 16}
    model = HEADS[head].ours(te.TokEmbedConfig.for_tokenizer(tok, **shape)).eval()
    old_text = encode(tok, "<A> a </A> b")
    before = model(**old_text)[0]
    tok.add_tags(["B"], model=model)
    assert model.config.tag_ids == {"A": [31, 32], "B": [33, 34]}
    torch.testing.assert_close(model(**old_text)[0][..., : before.shape[-1]], before)

    table, inputs = model.get_input_embeddings(), encode(tok, "<B> a </B> a")
    vectors = model.embedding(inputs.input_ids, token_embeddings=table)[0]
    torch.testing.assert_close(vectors[2] - vectors[4], table.weight[33])
    assert_survives_a_save(model, head, inputs, tmp_path)


def test_tags_added_without_the_model_are_refused_with_the_remedy(checkpoint):
    tok = word_pieces("A")
    model = te.TokEmbedModel.from_backbone(checkpoint("bert"), tok)
    tok.add_tags(["B"])
    for options in ({}, {"tag_tokens": False}):
        with pytest.raises(ValueError, match=r"Row 0 .*add_tags\(names, model=model\)"):
            model(**encode(tok, "<B> a </B>", **options))
    tok.add_tags(["B"], model=model)
    assert model(**encode(tok, "<B> a </B>"))[0].shape == (1, 5, 16)


@pytest.mark.parametrize(("tags", "message"), [(["B", "A"], r"'A': \[33, 34\]"), (["B"], r"'B': \[31, 32\]")])
def test_a_tokenizer_whose_tags_disagree_is_refused(checkpoint, tags, message):
    model = te.TokEmbedModel.from_backbone(checkpoint("bert"), word_pieces("A"))
    with pytest.raises(ValueError, match=rf"'A': \[31, 32\]}}, but the tokenizer's .*{message}"):
        word_pieces(*tags).add_tags(["C"], model=model)
    assert (model.config.vocab_size, list(model.config.tag_ids)) == (33, ["A"])


def test_a_merge_is_refused_while_the_model_lacks_a_tag(checkpoint):
    tok = word_pieces("A")
    model = te.TokEmbedModel.from_backbone(checkpoint("bert"), tok)
    tok.add_tags(["B"])
    with pytest.raises(ValueError, match=r"add_tags\(names, model=model\)"):
        te.merge_vocab(tok, ["ab"], model=model)
    assert (len(tok), model.config.vocab_size) == (35, 33)


def test_a_folder_whose_tokenizer_has_other_tags_draws_a_warning(checkpoint, tmp_path):
    tok = word_pieces("A")
    model = te.TokEmbedModel.from_backbone(checkpoint("bert"), tok)
    tok.add_tags(["B"])
    model.resize_token_embeddings(len(tok))
    tok.save_pretrained(tmp_path)
    model.save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match=r"'B': \[33, 34\].*add_tags"):
        model = AutoModel.from_pretrained(tmp_path)
    tok.add_tags(["B"], model=model)
    model.save_pretrained(tmp_path)
    with warnings.catch_warnings(action="error", category=UserWarning):
        AutoModel.from_pretrained(tmp_path)


def test_a_folder_whose_tokenizer_misplaces_the_models_tags_is_refused(checkpoint, tmp_path):
    tok = word_pieces("A", "B")
    te.TokEmbedModel.from_backbone(checkpoint("bert"), tok).save_pretrained(tmp_path)
    for wrong in (word_pieces("B", "A"), word_pieces("A")):
        wrong.save_pretrained(tmp_path)
        with pytest.raises(ValueError, match="Save the tokenizer that the model was built with"):
            AutoModel.from_pretrained(tmp_path)
    tok.save_pretrained(tmp_path)
    assert list(AutoModel.from_pretrained(tmp_path).config.tag_ids) == ["A", "B"]


def test_the_model_inside_a_wrapper_takes_on_new_tags(checkpoint):
    tok = word_pieces()
    model = te.TokEmbedModel.from_backbone(checkpoint("bert"), tok)
    tok.add_tags(["A"], model=torch.nn.Sequential(model))
    assert model.embedding.tag_ids == ((31, 32),)


def test_a_stock_models_spare_rows_are_drawn_anew_for_tags(checkpoint):
    model = AutoModel.from_pretrained(checkpoint("bert"))
    table = model.resize_token_embeddings(40).weight
    table.data[31:33] += 0.01 * torch.randn(2, 16)  # As after a short fine-tune.
    before = table.clone()
    with pytest.warns(UserWarning, match="embeddings of <A> and its closing tag are nearly alike.*no tokenizer.json"):
        word_pieces().add_tags(["A", "B"], model=model)
    assert (table != before).any(-1).nonzero().flatten().tolist() == [33, 34]


@pytest.mark.parametrize("file", ["tokenizer.json", "tokenizer_config.json"])
@pytest.mark.parametrize("trained_with", [[], ["<A>", "</A>"]])
def test_a_checkpoints_tokenizer_tells_whether_rows_that_are_nearly_alike_were_trained(
    checkpoint, tok, tmp_path, trained_with, file
):
    stock = AutoModel.from_pretrained(checkpoint("bert"))
    before = stock.resize_token_embeddings(40).weight
    before.data[31:33] += 0.01 * torch.randn(2, 16)
    stock.save_pretrained(tmp_path)
    tok.add_tokens(trained_with)
    tok.save_pretrained(tmp_path)
    if file != "tokenizer.json":
        (tmp_path / "tokenizer.json").unlink()
    table = te.TokEmbedModel.from_backbone(tmp_path, word_pieces("A")).get_input_embeddings().weight
    assert torch.equal(table, before) == bool(trained_with)


@pytest.mark.parametrize("has_layer", [False, True])
@pytest.mark.parametrize("where", ["subfolder", "revision"])
def test_the_tokenizer_that_tells_is_the_one_beside_the_weights_that_were_loaded(
    checkpoint, tok, tmp_path, where, has_layer
):
    model = AutoModel.from_pretrained(checkpoint("bert"))
    if has_layer:
        model = te.TokEmbedModel.from_backbone(checkpoint("bert"), tok)
    before = model.resize_token_embeddings(40).weight
    before.data[32] = before.data[31] + 0.1 * before.data.std(0)
    if where == "subfolder":
        name, options, plain, tuned = tmp_path, {"subfolder": "tuned"}, tmp_path, tmp_path / "tuned"
    else:  # a hub cache with two revisions
        name, options = "nobody/tiny", {"revision": "tuned", "cache_dir": tmp_path, "local_files_only": True}
        cached = tmp_path / "models--nobody--tiny"
        plain, tuned = cached / "snapshots" / ("a" * 40), cached / "snapshots" / ("b" * 40)
        (cached / "refs").mkdir(parents=True)
        (cached / "refs/main").write_text(plain.name)
        (cached / "refs/tuned").write_text(tuned.name)
    tok.save_pretrained(plain)
    tok.add_tokens(["<A>", "</A>"])
    tok.save_pretrained(tuned)
    model.save_pretrained(tuned)
    with warnings.catch_warnings(action="error", category=UserWarning):
        loaded = te.TokEmbedModel.from_backbone(name, word_pieces("A"), **options)
    assert torch.equal(loaded.get_input_embeddings().weight, before)


def test_a_separator_that_was_left_out_stays_out(checkpoint):
    tok = word_pieces()
    model = te.TokEmbedModel.from_backbone(checkpoint("bert"), tok, sep_token_id=None)
    tok.add_tags(["A"], model=model)
    assert model.config.sep_token_id is model.embedding.sep_token_id is None


def test_a_separator_added_later_starts_segments(tmp_path):
    tok = te.CharacterTokenizer.train(["ab"])
    model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, embedding_dim=4))
    tok.add_special_tokens({"sep_token": "<SEP>"})
    tok.add_tags(["A"], model=model)
    segments = torch.nn.init.normal_(model.embedding.segment_embeddings.weight)
    model.save_pretrained(tmp_path)
    for each in (model, AutoModel.from_pretrained(tmp_path)):
        vectors = each(**encode(tok, "a<SEP>a")).last_hidden_state[0]
        torch.testing.assert_close(vectors[3] - vectors[1], segments[1] - segments[0])


@pytest.mark.parametrize(("family", "head"), LANGUAGE_MODELS)
def test_a_merged_piece_starts_at_the_mean_of_its_parts(checkpoint, tmp_path, family, head):
    tok = word_pieces("A")
    model, parts = (
        HEADS[head].ours.from_backbone(checkpoint(family, head), tok),
        tok.convert_tokens_to_ids(["a", "##b"]),
    )
    new_id = te.merge_vocab(tok, ["ab"], model=model).added["ab"]
    for table in (model.get_input_embeddings().weight, model.get_output_embeddings().weight):
        torch.testing.assert_close(table[new_id], table[parts].mean(0))
    assert_survives_a_save(model, head, encode(tok, "<A> ab </A>"), tmp_path)
