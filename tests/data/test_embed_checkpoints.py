"""A sentence-transformers checkpoint gives its own vectors, however it is loaded and after it is saved again."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoConfig, AutoModel, AutoTokenizer, BertTokenizer

import hf_tokembed as te
from hf_tokembed.models import recipe_files

VOCAB = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh:", "query", "un", "##able"]
SIZES = {
    "bert": {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8},
    "t5": {"d_model": 8, "d_ff": 8, "num_layers": 1},
    "bart": {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8},
}
TEXTS = ["a b", "", "  Unable é\n", "c [SEP] d", "h g f e d c b"]
LIMIT = 12


@pytest.fixture
def save(tmp_path):
    def saved(mode="mean", *later, body="bert", first=None, cased=False, rows=0, include_prompt=True, **settings):
        torch.manual_seed(0)
        config = AutoConfig.for_model(body, vocab_size=len(VOCAB) + rows, initializer_range=0.5, **SIZES[body])
        AutoModel.from_config(config).save_pretrained(tmp_path / "body")
        names = ["input_ids", "attention_mask", *["token_type_ids"] * (body == "bert")]
        vocab = {token: id for id, token in enumerate(VOCAB)}
        BertTokenizer(vocab, do_lower_case=not cased, model_input_names=names).save_pretrained(tmp_path / "body")
        parts = [modules.Transformer(str(tmp_path / "body"), max_seq_length=LIMIT)]
        parts += [modules.Pooling(config.hidden_size, mode, include_prompt=include_prompt), *later]
        SentenceTransformer(modules=parts, device="cpu", **settings).save(
            str(tmp_path / "own"), create_model_card=False
        )
        if first:
            (tmp_path / "own/sentence_bert_config.json").write_text(json.dumps(first))
        return tmp_path / "own"

    return saved


def library(folder):
    return SentenceTransformer(str(folder), device="cpu")


def embedded(model, tokenizer, texts=TEXTS, **options):
    return te.embed(model, tokenizer, texts, **options).with_format("numpy")[:]["embedding"]


def plain(folder, texts=TEXTS, **options):
    return embedded(AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder), texts, **options)


def saved_again(folder, kind=te.TokEmbedModel):
    tok, target = te.load_tokenizer(folder, tags=["X"]), folder.with_name(f"{folder.name}-again")
    kind.from_backbone(folder, tok).save_pretrained(target)
    tok.save_pretrained(target)
    return target


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)


def normed():
    module = modules.LayerNorm(8)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    return module


PROMPTS = {"prompts": {"q": "query: ", "d": "d "}, "default_prompt_name": "q"}
RECIPES = {
    "first token": lambda save: save("cls", modules.Normalize()),
    "last token": lambda save: save("lasttoken", modules.Dropout(0.5), normed(), truncate_dim=5),
    "dense": lambda save: save("max", modules.Dense(8, 5), modules.Dense(5, 3, False, None), modules.Normalize()),
    "residual": lambda save: save("mean", *(modules.Dense(8, size, use_residual=True) for size in (8, 4))),
    "prompt": lambda save: save("mean_sqrt_len_tokens", **PROMPTS),
    "unpooled prompt": lambda save: save("mean", include_prompt=False, **PROMPTS),
    "first after the prompt": lambda save: save("cls", include_prompt=False, **PROMPTS),
    "encoder": lambda save: save("mean", modules.Dense(8, 5), body="t5"),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_route_gives_the_vectors_of_encode(save, recipe):
    folder = RECIPES[recipe](save)
    expected, tok = library(folder).encode(TEXTS), te.load_tokenizer(folder)
    assert_close(plain(folder), expected)
    assert_close(embedded(library(folder), None), expected)
    assert_close(embedded(te.TokEmbedModel.from_backbone(folder, tok), tok), expected)
    again = saved_again(folder)
    assert_close(library(again).encode(TEXTS), expected)
    assert_close(plain(again), expected)
    assert_close(embedded(library(again), None), expected)
    assert_close(plain(folder, by="word"), embedded(library(folder), None, by="word"))


def test_the_recipe_stays_with_our_model_through_heads_views_pickles_and_later_saves(save, tmp_path):
    folder = save("cls", modules.Dense(8, 5))
    expected, again = library(folder).encode(TEXTS), saved_again(folder, te.TokEmbedForTokenClassification)
    model, tok = te.TokEmbedForTokenClassification.from_pretrained(again), te.load_tokenizer(again)
    for gone in (folder, again):
        shutil.rmtree(gone)
    for given in (model, model.base_model, pickle.loads(pickle.dumps(model))):
        assert_close(embedded(given, tok), expected)
    model.save_pretrained(tmp_path / "third")
    tok.save_pretrained(tmp_path / "third")
    assert_close(library(tmp_path / "third").encode(TEXTS), expected)


def test_a_sentence_transformer_around_our_model_saves_its_own_recipe(save, tmp_path):
    model = library(saved_again(save("cls", modules.Dense(8, 5), **PROMPTS)))
    model.default_prompt_name = "d"
    del model[2]
    model.save(str(tmp_path / "changed"), create_model_card=False)
    assert_close(library(tmp_path / "changed").encode(TEXTS), model.encode(TEXTS))
    assert not (tmp_path / "changed/2_Dense").exists()


@pytest.mark.parametrize("body", ["t5", "bart"])
def test_the_library_reads_our_encoder_decoder_as_it_reads_the_checkpoint(save, body):
    folder = save(body=body).with_name("body")
    assert_close(library(saved_again(folder, te.TokEmbedForSeq2SeqLM)).encode(TEXTS), library(folder).encode(TEXTS))


def test_an_older_checkpoints_switches_limit_and_pickled_weights_are_read(save):
    folder = save("mean", modules.Dense(8, 5), first={"max_seq_length": 6, "do_lower_case": True})
    (folder / "1_Pooling/config.json").write_text('{"word_embedding_dimension": 8, "pooling_mode_cls_token": true}')
    torch.save(library(folder)[2].state_dict(), folder / "2_Dense/pytorch_model.bin")
    (folder / "2_Dense/model.safetensors").unlink()
    assert_close(plain(folder, long_text=None)[:4], library(folder).encode(TEXTS[:4]))
    with pytest.warns(UserWarning, match="1 text was cut to the limit of 6 tokens"):
        assert_close(plain(folder, long_text="truncate"), library(folder).encode(TEXTS))


@pytest.mark.parametrize("mode", ["cls", "lasttoken", "mean", "max"])
def test_every_word_of_a_longer_text_bears_on_its_vector(save, mode):
    words = [*"abcdefg" * 4]
    texts = [" ".join([*words[:at], "h", *words[at + 1 :]]) for at in (0, 13, 27)]
    first, *changed = plain(save(mode, **PROMPTS), [" ".join(words), *texts])
    assert np.abs(changed - first).max(1).min() > 1e-4


def test_a_text_that_just_fits_beside_its_prompt_is_read_whole_even_next_to_longer_ones(save):
    folder, texts = save("mean", **PROMPTS), ["a " * size for size in (30, 8, 9, 7, 0)]
    found, fitting = plain(folder, texts), [1, 3, 4]
    assert_close(found[fitting], library(folder).encode(texts)[fitting])
    assert_close(found, [plain(folder, text)[0] for text in texts])


def test_first_tokens_weigh_by_the_tokens_that_their_windows_answer_for(save):
    folder, words = save("cls"), [*"abcdefghabc"]
    windows = library(folder).encode([" ".join(words[:10]), " ".join(words[8:])])
    assert_close(plain(folder, " ".join(words))[0], (9 * windows[0] + 2 * windows[1]) / 11)


def test_a_pooling_sets_the_whole_recipe_aside(save):
    folder, texts = save("cls", modules.Dense(8, 5), truncate_dim=3, **PROMPTS), [*TEXTS, "a b " * 9]
    for pooling in ("mean", "max"):
        expected = plain(folder.with_name("body"), texts, pooling=pooling, max_length=LIMIT)
        assert_close(plain(folder, texts, pooling=pooling), expected)
        assert_close(embedded(library(folder), None, texts, pooling=pooling), expected)
    assert_close(plain(folder, pooling="max", prompt_name="d"), plain(folder, pooling="max", prompt="d "))
    assert_close(plain(folder, prompt_name="d"), library(folder).encode(TEXTS, prompt_name="d"))


class Swish(torch.nn.SiLU):
    pass


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda save: save("weightedmean"), "Pooling module, set to 'weightedmean'"),
        (lambda save: save(("cls", "mean")), "'cls' and 'mean'"),
        (lambda save: save("mean", modules.Dense(8, 5, activation_function=Swish())), "Dense module"),
        (lambda save: save(first={"processing_kwargs": {"text": {"max_length": 5}}}), "Transformer module"),
        (lambda save: save(first={"do_lower_case": True}, cased=True), "lower-casing"),
        (lambda save: save(body="bart"), "decoder"),
    ],
)
def test_a_recipe_that_a_plain_model_cannot_follow_names_the_two_remedies(save, make, name):
    folder = make(save)
    with pytest.raises(ValueError, match=f"{name}.*SentenceTransformer.*pooling='mean'"):
        plain(folder)
    assert_close(plain(folder, pooling="mean"), plain(folder.with_name("body")))
    assert_close(embedded(library(folder), None), library(folder).encode(TEXTS))


@pytest.mark.parametrize(
    "harm",
    [
        shutil.rmtree,
        lambda folder: (folder / "modules.json").write_text("{"),
        lambda folder: (folder / "1_Pooling/config.json").write_text("[1]"),
        lambda folder: (folder / "2_Dense/model.safetensors").write_text("cut"),
        lambda folder: (folder / "2_Dense/model.safetensors").unlink(),
        lambda folder: shutil.rmtree(folder / "1_Pooling"),
    ],
)
def test_a_recipe_that_cannot_be_read_is_not_taken_for_none(save, harm):
    folder = save("cls", modules.Dense(8, 5))
    model, tok = AutoModel.from_pretrained(folder), te.load_tokenizer(folder)
    harm(folder)
    with pytest.raises(OSError, match=r"Cannot read how.*pooling='mean'"):
        te.embed(model, tok, "a")
    assert len(te.embed(model, tok, "a", pooling="mean")) == 1


def test_a_setting_of_the_wrong_type_is_named_with_its_value(save):
    folder = save(first={"max_seq_length": "long"})
    with pytest.raises(ValueError, match=r"max_seq_length as 'long', which is not a number.*pooling='mean'"):
        plain(folder)
    assert len(plain(folder, pooling="mean")) == len(TEXTS)
    (folder / "sentence_bert_config.json").write_text("{}")
    (folder / "config_sentence_transformers.json").write_text(json.dumps({"prompts": ["query: "]}))
    with pytest.raises(ValueError, match=r"prompts as \['query: '\], which is not a JSON object"):
        plain(folder)


def test_an_unread_recipe_is_not_saved_as_none(save):
    folder = save("cls")
    listing = (folder / "modules.json").read_text()
    (folder / "modules.json").write_text("{")
    again = saved_again(saved_again(folder))
    with pytest.raises(OSError, match="put the sentence-transformers files of"):
        plain(again)
    with pytest.raises(ImportError, match="own modules were not read"):
        library(again)
    (again / "modules.json").write_text(listing)
    shutil.copytree(folder / "1_Pooling", again / "1_Pooling")
    assert_close(plain(again), plain(again, pooling="first"))
    (again / "modules.json").unlink()
    assert_close(plain(again), plain(again, pooling="mean"))


def test_a_model_does_not_inherit_the_recipe_of_the_one_that_it_is_saved_over(save):
    folder = save("cls", modules.Dense(8, 5), **PROMPTS)
    saved_again(folder)
    (folder / "config_sentence_transformers.json").unlink()
    assert_close(plain(saved_again(folder)), library(folder).encode(TEXTS))
    (folder / "modules.json").unlink()
    assert_close(plain(saved_again(folder)), plain(folder, pooling="mean"))


def test_a_rerankers_modules_are_no_recipe(save):
    folder = save("cls")
    (folder / "config_sentence_transformers.json").write_text('{"model_type": "CrossEncoder"}')
    assert_close(plain(folder), plain(folder, pooling="mean"))


def test_the_spare_rows_of_a_sentence_transformers_table_are_not_taken_for_tags(save):
    model = library(save(rows=4))
    assert_close(embedded(model, te.load_tokenizer(model.tokenizer, tags=["X"]), ["<X>a</X>"]), model.encode(["a"]))


def test_a_plain_models_checkpoint_is_consulted_once(save, monkeypatch):
    folder, asked = save(), []
    model, tokenizer = AutoModel.from_pretrained(folder), te.load_tokenizer(folder)
    monkeypatch.setattr(recipe_files, "_find", lambda name, file, options: asked.append(file))
    for query in ("a", "b"):
        te.embed(model, tokenizer, [query])
    assert asked == ["modules.json"]


@pytest.mark.unsanitized
def test_a_plain_model_follows_its_recipe_without_the_library(save):
    code = (
        "import sys, transformers, hf_tokembed as te; name = sys.argv[1];"
        "[row] = te.embed(transformers.AutoModel.from_pretrained(name), te.load_tokenizer(name), 'a');"
        "assert len(row['embedding']) == 5 and not {'sentence_transformers', 'model2vec'} & sys.modules.keys()"
    )
    run = subprocess.run([sys.executable, "-c", code, save("cls", modules.Dense(8, 5))], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
