import random
import re

import pyarrow as pa
import pytest
from datasets import Dataset
from tag_oracle import as_spans, check_windows, has_joint
from transformers import BertConfig, BertModel, DataCollatorWithPadding

import hf_tokembed as te

HALL = "we saw <LOC>the old town hall</LOC>"


@pytest.fixture
def tagged(bert):
    bert.add_tags(["PER", "LOC"])
    return bert


def words(tokenizer, text, **options):
    result = tokenizer([text], **options)
    return [" ".join(result.tokens(row)[1:-1]) for row in range(len(result["input_ids"]))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('<PER id="1">Ada</per> met <b>', "<PER> ada </PER> met < b >"),
        ("<PER a='>' b=\"<x>\"\n>Ada</PER >", "<PER> ada </PER>"),
        ("a<PER/>b<LOC x='1' />", "a <PER> </PER> b <LOC> </LOC>"),
        ("<PER>a<LOC>b</PER>c</LOC>", "<PER> a <LOC> b </PER> c </LOC>"),
        ("a < PER > <PERSON> <PER", "a < per > < person > < per"),
        ('<PER x="> <LOC>a</LOC>', '< per x = " > <LOC> a </LOC>'),
        ("<PER <LOC>a</LOC>", "< per <LOC> a </LOC>"),
    ],
)
def test_only_declared_markup_is_a_tag(tagged, text, expected):
    assert words(tagged, text) == [expected]


def test_names_that_differ_only_in_case_must_be_written_exactly(bert):
    bert.add_tags(["ab", "AB", "Été"])
    assert words(bert, "<ab/><AB/><Ab/><éTÉ/>") == ["<ab> </ab> <AB> </AB> < ab / > <Été> </Été>"]


def test_a_cut_closes_the_tag_and_the_next_window_reopens_it(tagged):
    options = {"max_length": 7, "truncation": True}
    assert words(tagged, HALL, **options) == ["we saw <LOC> the </LOC>"]
    options |= {"return_overflowing_tokens": True, "return_offsets_mapping": True}
    assert words(tagged, HALL, **options) == ["we saw <LOC> the </LOC>", "<LOC> old town hall </LOC>"]
    assert tagged(HALL, **options)["offset_mapping"][1][:3] == [(0, 0), (0, 0), (16, 19)]


def test_left_truncation_reopens_the_tag(tagged):
    tagged.truncation_side = "left"
    assert words(tagged, HALL, max_length=6) == ["<LOC> town hall </LOC>"]
    assert words(tagged, "we <LOC>the old town hall", max_length=5, on_bad_tags="keep") == ["<LOC> town hall"]


def test_an_opener_without_room_for_text_waits_for_the_next_window(tagged):
    assert words(tagged, HALL, max_length=6, return_overflowing_tokens=True)[:2] == ["we saw", "<LOC> the old </LOC>"]


def test_added_tags_do_not_count_towards_the_stride(tagged):
    windows = words(tagged, "<LOC>a b c d e</LOC>", max_length=7, stride=1, return_overflowing_tokens=True)
    assert windows == ["<LOC> a b c </LOC>", "<LOC> c d e </LOC>"]


def test_a_window_with_no_room_for_text_is_refused(tagged):
    with pytest.raises(ValueError, match=r"Row 0: no text token fits.*max_length"):
        tagged("<PER><LOC>a b</LOC></PER>", max_length=6)


def test_each_text_of_a_pair_keeps_its_own_tags(tagged):
    tokens = tagged("<PER>a b c</PER>", "<LOC>d e f</LOC>", max_length=10).tokens()
    assert " ".join(tokens) == "[CLS] <PER> a </PER> [SEP] <LOC> d e </LOC> [SEP]"


def test_bad_tags_are_refused_repaired_or_kept(tagged):
    with pytest.raises(ValueError, match=r"Row 1: </PER> at position 10 .*on_bad_tags"):
        tagged(["", "<LOC>Paris</PER>"])
    with pytest.raises(ValueError, match=r"Row 0: <LOC> at position 2 is never closed"):
        tagged(pa.array(["é <LOC>Paris"]))
    assert words(tagged, "<LOC>Paris</PER>", on_bad_tags="repair") == ["<LOC> paris </LOC>"]
    tagged.on_bad_tags = "keep"
    assert words(tagged, "<LOC>Paris</PER>") == ["<LOC> paris </PER>"]


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("text", ["{}</PER>", "<PER>{}", "{}<PER>b</PER> <LOC>c"])
def test_a_bad_tag_far_past_the_cut_is_the_same_error_as_without_a_cut(tagged, stock_bert, text, split, route):
    text, messages = text.format("a " * 5000), set()
    for tok in (tagged, te.TaggedTokenizer(stock_bert, tags=["PER", "LOC"])):
        for max_length in (6, None):
            with pytest.raises(ValueError, match="on_bad_tags") as caught:
                tok(text.split() if split else text, is_split_into_words=split, max_length=max_length)
            messages.add(str(caught.value))
    assert len(messages) == 1


def test_a_tag_that_closes_far_past_the_cut_is_no_error(tagged):
    assert words(tagged, f"<PER>{'a ' * 5000}</PER>", max_length=6) == ["<PER> a a </PER>"]


def test_tag_tokens_are_special_but_decode(tagged):
    result = tagged("<PER>Ada</PER> ran", return_special_tokens_mask=True)
    ids = result["input_ids"]
    assert result["special_tokens_mask"] == [1, 1, 0, 1, 0, 1]
    assert tagged.get_special_tokens_mask(ids, already_has_special_tokens=True) == [1, 1, 0, 1, 0, 1]
    assert result.word_ids() == [None, None, 0, None, 1, None]
    assert tagged.decode(ids, skip_special_tokens=True) == "<PER> ada </PER> ran"
    assert tagged.decode(ids, skip_special_tokens=True, skip_tags=True) == "ada ran"


def test_tags_reach_across_split_words(tagged):
    text = ["<PER>", "Ada", "Byron</PER>", "ran"]
    assert tagged(text, is_split_into_words=True).word_ids() == [None, None, 1, 2, None, 3, None]
    assert tagged(text, is_split_into_words=True, tag_tokens=False)["tag_spans"] == [[1, 3, tagged.tag_ids["PER"][0]]]


@pytest.mark.parametrize("span", [(0, 3, "PER"), {"start": 0, "end": 3, "label": "per", "score": 1}])
def test_character_spans_tag_plain_text(tagged, span):
    assert words(tagged, "Ada met Bo", char_spans=[[span]]) == ["<PER> ada </PER> met bo"]
    assert tagged("Ada met", char_spans=[span], return_offsets_mapping=True)["offset_mapping"][1:4] == [
        (0, 0),
        (0, 3),
        (3, 3),
    ]


@pytest.mark.parametrize("options", [{"char_spans": [[]]}, {"split_special_tokens": True}])
def test_markup_can_be_left_as_text(tagged, options):
    assert words(tagged, "<PER>", **options) == ["< per >"]


@pytest.mark.parametrize(
    ("span", "message"),
    [
        ((1, 3, "PER"), r"\(1, 3, PER\).*<= 2"),
        ((2, 1, "PER"), r"\(2, 1"),
        ((0, 1, "ORG"), "'ORG'.*add_tags"),
        ((0.5, 1, "PER"), "integer"),
    ],
)
def test_a_bad_span_names_its_row(tagged, span, message):
    with pytest.raises((ValueError, TypeError), match=f"Row 1: .*{message}"):
        tagged(pa.array(["ok", "éé"]), char_spans=[[], [span]])


def test_without_tag_tokens_a_tag_does_not_split_a_word(tagged):
    result = tagged("<LOC>Paris</LOC>ian food", tag_tokens=False)
    assert result.tokens()[1:-1] == ["parisian", "food"]
    assert result["tag_spans"] == [[1, 2, tagged.tag_ids["LOC"][0]]]
    assert tagged("no tags", tag_tokens=False)["tag_spans"] == [[-1, -1, -1]]


@pytest.mark.parametrize("side", ["left", "right"])
def test_tag_spans_pad_alike_in_a_call_and_through_a_collator(tagged, side):
    tagged.padding_side = side
    texts = ["<PER>a</PER>", "a b <PER>c</PER> <LOC>d e</LOC>", "f"]
    direct = tagged(texts, tag_tokens=False, padding=True, return_tensors="pt")
    start = 5 if side == "left" else 1
    assert direct["tag_spans"][0].tolist() == [[start, start + 1, tagged.tag_ids["PER"][0]], [-1, -1, -1]]
    rows = te.tokenize_dataset(Dataset.from_dict({"text": texts}), tagged, tag_tokens=False, remove_columns="text")
    collated = DataCollatorWithPadding(tagged)(list(rows))
    assert {key: value.tolist() for key, value in collated.items()} == {k: v.tolist() for k, v in direct.items()}


def random_tree(rng, depth=0):
    """Markup with distinct words, sometimes with tags inside a word or with no text."""
    parts = []
    for _ in range(rng.randint(depth == 0, 4)):
        name = rng.choice(["PER", "LOC"])
        if depth < 3 and rng.random() < 0.5:
            parts.append(f"<{name}>{random_tree(rng, depth + 1)}</{name}>")
        else:
            parts.append(rng.choice(["cat", "unaffable", "é", "中", ",", "dogs run"]))
    return "".join(part + rng.choice(["", " ", " "]) for part in parts)


def random_overlap(rng):
    waiting, parts = [], []
    for _ in range(30):
        if waiting and rng.random() < 0.3:
            parts.append(f"</{waiting.pop(rng.randrange(len(waiting)))}>")
        elif len(waiting) < 3 and rng.random() < 0.3:
            waiting.append(rng.choice(["PER", "LOC"]))
            parts.append(f"<{waiting[-1]}>")
        else:
            parts.append("word ")
    return "".join(parts) + "".join(f"</{name}>" for name in waiting)


@pytest.mark.parametrize("tag_tokens", [True, False])
@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("chunk", [2, 4096])
def test_windows_keep_every_token_and_its_tags(tagged, tune, tag_tokens, side, chunk):
    tune(chunk=chunk)
    tagged.truncation_side = side
    rng = random.Random(0)
    texts = [rng.choice([random_tree, random_overlap])(rng) for _ in range(400)]
    windows = sum(check_windows(tagged, text, rng.randint(11, 16), rng.randint(0, 5), tag_tokens) for text in texts)
    assert windows > 2 * len(texts) - 100


@pytest.mark.parametrize("container", [list, pa.array])
def test_written_tags_and_character_spans_agree(tagged, container):
    rng = random.Random(1)
    # Spans cannot say whether an empty tag lies just inside another or just outside.
    markup = [text for _ in range(1500) if not re.search("<[A-Z]+></", text := random_tree(rng))]
    texts, spans = zip(*map(as_spans, markup), strict=True)
    assert sum(map(len, spans)) > 500
    for options in ({}, {"tag_tokens": False}, {"max_length": 12, "stride": 2, "return_overflowing_tokens": True}):
        assert dict(tagged(container(texts), char_spans=spans, **options)) == dict(tagged(container(markup), **options))
    markup = [text for text in markup if not has_joint(text)]
    assert tagged(markup, tag_tokens=False)["input_ids"] == tagged([as_spans(text)[0] for text in markup])["input_ids"]


def test_add_tags_reuses_ids_and_grows_a_stock_model():
    tokenizer = te.WordPieceTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<A>", "a"])
    model = BertModel(BertConfig(vocab_size=7, hidden_size=4, num_hidden_layers=0, num_attention_heads=1))
    assert tokenizer.add_tags(["A", "B"], model=model) == 2
    assert tokenizer.add_tags("A") == 0
    assert tokenizer.tag_ids == {"A": (5, 7), "B": (8, 9)}
    assert model.get_input_embeddings().num_embeddings == model.config.vocab_size == 10


@pytest.mark.parametrize("name", ["<PER>", "a b", "", 3, "s", "pad"])
def test_a_name_that_cannot_be_a_tag_changes_nothing(name):
    tokenizer = te.WordPieceTokenizer(["<s>", "</s>"], cls_token="<s>", sep_token="</s>", pad_token="<pad>")
    with pytest.raises((ValueError, TypeError), match="name"):
        tokenizer.add_tags(["ok", name])
    assert tokenizer.tag_ids == {}


def test_find_tags_lists_the_names_in_a_corpus_or_a_vocabulary(tagged):
    corpus = ['<b x=">">a</B> 1 <2 and 3> <br/>', "<unk> <a-b>", "</a-b> if x <y and z> w"]
    assert te.find_tags(corpus) == ["a-b", "b", "br"]
    assert te.find_tags(tagged) == te.find_tags(tagged.get_vocab()) == ["LOC", "PER"]


def test_a_notebook_shows_a_row_as_a_page(tagged):
    page = tagged("<PER>Ada</PER> <script>")[0]._repr_html_()
    assert "Ada" in page
    assert "<script>" not in page
