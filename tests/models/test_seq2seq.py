"""The layer before the encoder of an encoder-decoder."""

import json
import random

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from tiny_models import PLAIN, TAGGED, TOKENS, encode, stock_config, word_pieces
from transformers import AutoModel, AutoModelForSeq2SeqLM

import hf_tokembed as te

FAMILIES = ["t5", "bart", "marian", "m2m_100", "mbart", "pegasus"]
TARGETS = torch.tensor([[5, 6, 7, 2], [8, 2, -100, -100], [9, 9, 2, -100]])
STEPS = {"max_new_tokens": 5, "min_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}


def marked(tok, mode):
    """A batch with tags and segments, as the tokenizer gives it in that mode."""
    inputs = encode(tok, TAGGED, tag_tokens=mode)
    return {**inputs, "segment_ids": torch.arange(inputs.input_ids.shape[1]).expand(2, -1) // 2}


def tagging(checkpoint, family, mode):
    tok = word_pieces("A", "B")
    tok.tag_tokens = mode
    model = te.TokEmbedForSeq2SeqLM.from_backbone(checkpoint(family, "Seq2SeqLM"), tok)
    torch.nn.init.normal_(model.embedding.segment_embeddings.weight, std=0.2)
    return model, tok


@pytest.mark.parametrize("family", FAMILIES)
def test_untagged_text_gives_the_checkpoints_logits_and_tokens(checkpoint, tok, tmp_path, family):
    folder = checkpoint(family, "Seq2SeqLM")
    built = te.TokEmbedForSeq2SeqLM.from_backbone(folder, tok, tags=["A"])
    built.save_pretrained(tmp_path)
    stock, loaded = (AutoModelForSeq2SeqLM.from_pretrained(path) for path in (folder, tmp_path))
    assert type(loaded) is te.TokEmbedForSeq2SeqLM
    assert json.loads((tmp_path / "config.json").read_text())["tokembed_format"] == 3
    for model, side in ((built, "left"), (loaded, "right")):
        inputs = encode(tok, PLAIN, padding_side=side, return_token_type_ids=False)
        found, expected = (each(**inputs, labels=TARGETS).logits for each in (model, stock))
        torch.testing.assert_close(found[..., : len(TOKENS)], expected, atol=1e-5, rtol=0)
        # In a random model, a tag is as likely as any other token.
        found = model.generate(**inputs, max_new_tokens=6, suppress_tokens=model.config.tag_ids["A"])
        assert torch.equal(found, stock.generate(**inputs, max_new_tokens=6))
    assert len(list(loaded.parameters())) == len(list(built.parameters()))


@pytest.mark.parametrize("family", ["t5", "marian"])
def test_beams_give_the_checkpoints_tokens(checkpoint, tok, family):
    folder, inputs = checkpoint(family, "Seq2SeqLM"), encode(tok, PLAIN, return_token_type_ids=False)
    models = te.TokEmbedForSeq2SeqLM.from_backbone(folder, tok), AutoModelForSeq2SeqLM.from_pretrained(folder)
    assert torch.equal(*(model.generate(**inputs, max_new_tokens=6, num_beams=3) for model in models))


def test_leds_global_attention_reaches_its_encoder_in_generate(checkpoint, tok):
    folder = checkpoint("led", "Seq2SeqLM", attention_window=4)
    model, stock = te.TokEmbedForSeq2SeqLM.from_backbone(folder, tok), AutoModelForSeq2SeqLM.from_pretrained(folder)
    inputs = encode(tok, PLAIN, return_token_type_ids=False)
    first = (inputs.input_ids == tok.cls_token_id).long()
    found, expected = (each.generate(**inputs, **STEPS, global_attention_mask=first).logits for each in (model, stock))
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=0)
    assert not torch.allclose(model.generate(**inputs, **STEPS).logits[0], found[0], atol=1e-6, rtol=0)


def test_t5_small_is_matched_and_its_spare_rows_become_distinct_tags():
    name = "google-t5/t5-small"
    tok = te.load_tokenizer(name)
    model, stock = (
        te.TokEmbedForSeq2SeqLM.from_backbone(name, tok, tags=["A"]),
        AutoModelForSeq2SeqLM.from_pretrained(name),
    )
    inputs = encode(tok, ["translate English to German: The house is small.", "translate English to French: No"])
    for beams in (1, 3):
        found, expected = (each.generate(**inputs, **STEPS, num_beams=beams) for each in (model, stock))
        assert torch.equal(found.sequences, expected.sequences)
        assert torch.equal(found.logits[0][:, :32100], expected.logits[0][:, :32100])
    tok.add_tags(["B"], model=model)
    table = model.get_input_embeddings().weight
    assert len(table) == 32128
    assert torch.pdist(table[32100:32104]).min() > torch.pdist(table[100:200]).min() / 2


@pytest.mark.parametrize("family", ["t5", "bart", "marian", "m2m_100"])
@pytest.mark.parametrize("mode", [True, False])
def test_generate_sees_the_tags_and_segments_that_forward_sees(checkpoint, family, mode):
    model, tok = tagging(checkpoint, family, mode)
    inputs = marked(tok, mode)
    for options in ({}, {"use_cache": False}, {"cache_implementation": "static"}, {"do_sample": True}):
        out = model.generate(**inputs, **STEPS, **options, suppress_tokens=[tok.pad_token_id])
        whole = model(**inputs, decoder_input_ids=out.sequences[:, :-1]).logits
        torch.testing.assert_close(torch.stack(out.logits, 1), whole, atol=2e-5, rtol=0)
    beams = model.generate(**inputs, **STEPS, num_beams=2)
    torch.testing.assert_close(beams.logits[0][::2], whole[:, 0], atol=2e-5, rtol=0)

    def first_logits(**changes):
        return model.generate(**inputs | changes, **STEPS).logits[0]

    assert not torch.equal(first_logits(segment_ids=None), first_logits())
    before, model.config.use_tags = first_logits(), False
    assert not torch.equal(first_logits(), before)


@pytest.mark.parametrize(("family", "scale"), [("t5", 1), ("bart", 1), ("marian", 4)])
def test_the_encoder_is_fed_the_layers_output(checkpoint, family, scale):
    model, tok = tagging(checkpoint, family, True)
    ids = encode(tok, TAGGED[0]).input_ids
    vectors = model.embedding(ids, token_embeddings=model.get_input_embeddings())
    expected = model.backbone.base_model.get_encoder()(inputs_embeds=scale * vectors)[0]
    torch.testing.assert_close(model.get_encoder()(ids)[0], expected)
    torch.testing.assert_close(model(ids, labels=TARGETS[:1]).encoder_last_hidden_state, expected)


@pytest.mark.parametrize("family", ["t5", "bart", "marian"])
def test_a_folder_loads_without_its_head(checkpoint, tmp_path, family):
    model, tok = tagging(checkpoint, family, False)
    model.save_pretrained(tmp_path)
    base, report = AutoModel.from_pretrained(tmp_path, output_loading_info=True)
    assert not report["missing_keys"]
    inputs, start = marked(tok, False), torch.ones(2, 1, dtype=torch.long)
    expected = model(**inputs, decoder_input_ids=start, output_hidden_states=True)
    assert torch.equal(base.get_encoder()(**inputs)[0], expected.encoder_last_hidden_state)
    assert torch.equal(base(**inputs, decoder_input_ids=start)[0], expected.decoder_hidden_states[-1])


@pytest.mark.parametrize("family", ["t5", "bart", "marian"])
def test_tags_added_later_can_be_targets(checkpoint, tmp_path, family):
    model, tok = tagging(checkpoint, family, True)
    tok.add_tags(["C"], model=model)
    model.save_pretrained(tmp_path)
    inputs = encode(tok, "<C> a </C>")
    losses = [each(**inputs, labels=inputs.input_ids).loss for each in (model, type(model).from_pretrained(tmp_path))]
    assert losses[0] == losses[1] > 0


def test_generating_without_the_models_tag_spans_is_refused(checkpoint):
    model, tok = tagging(checkpoint, "t5", False)
    with pytest.raises(ValueError, match="built for tag_tokens=False"):
        model.generate(**marked(tok, True), max_new_tokens=1)


def test_seq2seq_trainer_learns_to_copy_what_only_the_tag_term_marks(tmp_path):
    tok, rng, rows = word_pieces("A"), random.Random(0), []
    tok.tag_tokens, tok.eos_token = False, "[SEP]"
    for _ in range(1100):
        letters = rng.sample("abcd", rng.randint(2, 4))
        chosen = rng.choice(letters)
        text = " ".join(letters).replace(chosen, f"<A>{chosen}</A>")
        rows.append(tok(text, text_target=f"<A>{chosen}</A>"))
    text_config = stock_config("bart", dropout=0.0, decoder_layers=1, init_std=0.1)
    model = te.TokEmbedForSeq2SeqLM(te.TokEmbedConfig.for_tokenizer(tok, text_config=text_config))
    options = {"max_steps": 150, "per_device_train_batch_size": 16, "learning_rate": 1e-2, "generation_max_length": 7}
    quiet = {"report_to": "none", "use_cpu": True, "disable_tqdm": True, "save_strategy": "no"}
    settings = transformers.Seq2SeqTrainingArguments(tmp_path, predict_with_generate=True, **options, **quiet)
    collator = transformers.DataCollatorForSeq2Seq(tok, model)
    run = transformers.Seq2SeqTrainer(model, settings, collator, train_dataset=rows[:1000], processing_class=tok)
    run.train()
    result = run.predict(rows[1000:])
    assert (result.predictions[:, 1:6] == result.label_ids[:, :5]).all(-1).mean() > 0.95


def test_an_adapter_generates_with_the_layer(checkpoint):
    model, tok = tagging(checkpoint, "t5", False)
    expected = model.generate(**marked(tok, False), **STEPS).logits
    adapted = get_peft_model(model, LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["q"]))
    torch.testing.assert_close(adapted.generate(**marked(tok, False), **STEPS).logits, expected)
    assert adapted(**marked(tok, False), labels=TARGETS[:2]).loss.requires_grad


def test_guidance_is_refused_by_name(checkpoint):
    model, tok = tagging(checkpoint, "bart", True)
    with pytest.raises(ValueError, match="guidance_scale"):
        model.generate(**encode(tok, TAGGED[0]), guidance_scale=2.0)


def test_other_backbones_are_refused(checkpoint, tok):
    with pytest.raises(ValueError, match="no AutoModelForSeq2SeqLM for 'bert'"):
        te.TokEmbedForSeq2SeqLM.from_backbone(checkpoint("bert"), tok)


def test_t5_trains_the_rows_of_its_later_segments():
    tok = te.load_tokenizer("google-t5/t5-small")
    model = te.TokEmbedForSeq2SeqLM(te.TokEmbedConfig.for_tokenizer(tok, text_config=stock_config("t5")))
    rows = [tok(segments=texts, text_target="yes") for texts in (["a", "the", "no"], ["a the", "no"])]
    model(**transformers.DataCollatorForSeq2Seq(tok, model)(rows)).loss.backward()
    assert model.embedding.segment_embeddings.weight.grad.any(-1).nonzero().flatten().tolist() == [1, 2]
