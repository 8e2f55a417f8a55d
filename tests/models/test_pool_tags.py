"""Classifying from the first token joined with the tags' pooled spans."""

import json

import pytest
import torch
from tiny_models import encode, stock_config

import hf_tokembed as te


@pytest.fixture
def classifier(checkpoint, tok):
    def from_backbone(family="bert", **options):
        options = {"tags": ["A", "B", "C"], "pool_tags": ["B", "A"], "num_labels": 3} | options
        return te.TokEmbedForSequenceClassification.from_backbone(checkpoint(family), tok, **options)

    return from_backbone


def assert_reads(model, inputs, summary, b_tokens, a_tokens, reduce=torch.mean):
    """The last row's logits come from the hidden states at these positions."""
    out = model(**inputs, output_hidden_states=True)
    hidden = out.hidden_states[-1][-1]
    pooled = [reduce(hidden[tokens], 0) if tokens else torch.zeros(16) for tokens in (b_tokens, a_tokens)]
    torch.testing.assert_close(out.logits[-1], model.classifier(torch.cat([hidden[summary], *pooled])))


@pytest.mark.parametrize("use_tags", [True, False])
@pytest.mark.parametrize(
    ("text", "b_tokens", "a_tokens"),
    [
        ("<A> a b </A> c <B> d </B>", [7], [2, 3]),
        ("<A> a <B> b </A> c </B>", [4, 6], [2, 4]),
        ("<A> a </A> b <A> <C> c </C> d </A>", [], [2, 7, 9]),
        ("<A> </A> a", [], []),
    ],
)
def test_each_tag_pools_the_text_inside_it_or_zeros(classifier, tok, use_tags, text, b_tokens, a_tokens):
    assert_reads(classifier(use_tags=use_tags), encode(tok, ["z " * 12, text]), 0, b_tokens, a_tokens)


@pytest.mark.parametrize("use_tags", [True, False])
def test_tag_spans_pool_like_written_tags(classifier, tok, use_tags):
    model = classifier(use_tags=use_tags)
    a, b, c = (model.config.tag_ids[name][0] for name in "ABC")
    spans = torch.tensor([[[1, 3, a], [2, 4, c], [4, 5, b], [-1, -1, -1]]])
    assert_reads(model, {**encode(tok, "a b c d"), "tag_spans": spans}, 0, [4], [1, 2])
    with pytest.raises(ValueError, match="not the id of an opening tag"):
        model(**encode(tok, "a b c d"), tag_spans=torch.tensor([[[1, 2, 9]]]))


def test_the_pooling_mode_is_followed(classifier, tok):
    assert_reads(classifier(pool_mode="max"), encode(tok, "<A> a b </A>"), 0, [], [2, 3], torch.amax)


@pytest.mark.parametrize(
    ("family", "side", "summary", "a_token"),
    [("bert", "left", 2, 4), ("distilbert", "right", 0, 2), ("llama", "left", 6, 4), ("llama", "right", 4, 2)],
)
def test_an_encoder_reads_its_first_real_token_and_a_decoder_its_last(classifier, tok, family, side, summary, a_token):
    model = classifier(family)
    assert_reads(model, encode(tok, ["a b c d e", "<A> a </A>"], padding_side=side), summary, [], [a_token])


@pytest.mark.parametrize(
    ("family", "options", "summary"),
    [
        *((family, {}, 4) for family in ("gpt2", "gpt_neox", "gpt_neox_japanese", "bloom", "mamba", "openai-gpt")),
        *((family, {}, 0) for family in ("deberta-v2", "modernbert", "bert-generation")),
        ("bert", {"is_decoder": True}, 4),
        ("llama", {"is_causal": False}, 0),
    ],
)
def test_every_causal_backbone_is_read_at_its_last_token(tok, family, options, summary):
    text_config = stock_config(family, **options)
    config = te.TokEmbedConfig.for_tokenizer(tok, text_config=text_config, tags=["A", "B"], pool_tags=["B", "A"])
    model = te.TokEmbedForSequenceClassification(config).eval()
    assert_reads(model, encode(tok, "<A> a </A>"), summary, [], [2])
    firsts = [model.base_model(**encode(tok, text))[0][0, 0] for text in ("a", "b")]
    assert torch.equal(*firsts) == bool(summary)


def test_an_earlier_folder_is_read_at_the_token_that_it_was_trained_on(classifier, tok, tmp_path):
    classifier("gpt_neox").save_pretrained(tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())
    assert settings.pop("pool_last_token")
    (tmp_path / "config.json").write_text(json.dumps(settings | {"tokembed_format": 1}))
    for _ in range(2):
        model = te.TokEmbedForSequenceClassification.from_pretrained(tmp_path)
        assert_reads(model, encode(tok, "<A> a </A>"), 0, [], [2])
        model.save_pretrained(tmp_path)


def test_every_weight_is_trained_and_saved(classifier, tok, tmp_path):
    model, inputs = classifier(pool_mode="attention"), encode(tok, ["<A> a b </A> <B> c </B>", "d"])
    assert not model.span_pooler.query.any()
    model(**inputs, labels=torch.tensor([0, 2])).loss.backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    model.save_pretrained(tmp_path)
    loaded = te.TokEmbedForSequenceClassification.from_pretrained(tmp_path)
    assert loaded.span_pooler.query.any()
    assert torch.equal(loaded(**inputs).logits, model(**inputs).logits)


def test_a_saved_base_model_can_be_given_the_head(build, tok, tmp_path):
    build("bert").save_pretrained(tmp_path)
    model = te.TokEmbedForSequenceClassification.from_pretrained(tmp_path, pool_tags=["B", "A"], pool_mode="attention")
    assert_reads(model, encode(tok, "<A> a b </A>"), 0, [], [2, 3])


def test_unknown_or_late_pool_tags_are_refused(classifier, tok):
    with pytest.raises(ValueError, match=r"pool_tags names 'D'.*add_tags"):
        classifier(pool_tags=["D"])
    model = classifier(pool_tags=None)
    model.config.pool_tags = ["A"]
    with pytest.raises(ValueError, match="after the head was built"):
        model(**encode(tok, "a"))
