"""A fixed set of calls. `CALLS` maps each one's name to a function that gives its result as JSON values."""

import json
import tempfile
import zlib
from functools import cache, partial

import torch
import transformers
from datasets import Dataset
from tokenizers.pre_tokenizers import ByteLevel

import hf_tokembed as te

TAGS = ["PER", "LOC"]
PIECES = "[PAD] [UNK] [CLS] [SEP] [MASK] ada love ##lace met bo in paris ##ian ian cafe ##s the old town 中 . , < > / b"
PLAIN = "Ada Lovelace met Bo in Parisian cafés, 中 🦉."
TAGGED = "<PER>Ada Lovelace</PER> met <per id='1'>Bo in <LOC>Paris</LOC>ian</per> <b>cafés<LOC/>."
CROSSED = "<PER>Ada <LOC>met</PER> Bo</LOC>"
BAD = "<LOC>Paris</PER> Bo"
SPANS = [(0, 12, "PER"), (17, 28, "PER"), {"start": 23, "end": 28, "label": "LOC"}]
EVERY_COLUMN = {"return_offsets_mapping": True, "return_special_tokens_mask": True}

CALLS = {}


def word_pieces(tags=TAGS):
    tok = te.WordPieceTokenizer(PIECES.split())
    tok.add_tags(tags)
    return tok


def characters(tags=TAGS):
    tok = te.CharacterTokenizer.train([PLAIN, "<b>/PER"], add_eos_token=True)
    tok.add_tags(tags)
    return tok


def stock_bert():
    return transformers.BertTokenizer(vocab={piece: id for id, piece in enumerate(PIECES.split())})


def stock_bytes():
    merges = [("A", "d"), ("Ad", "a"), ("Ġ", "B"), ("ĠB", "o"), ("Ġ", "m"), ("e", "t"), ("Ġm", "et"), ("i", "n")]
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet()), *map("".join, merges)]
    return transformers.RobertaTokenizer(vocab={piece: id for id, piece in enumerate(pieces)}, merges=merges)


def as_json(value):
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def encoded(result):
    rows = range(len(result.encodings))
    aligned = {"word_ids": list(map(result.word_ids, rows)), "sequence_ids": list(map(result.sequence_ids, rows))}
    return dict(result) | aligned


def table(rows):
    return {"types": {field.name: str(field.type) for field in rows.schema}, "columns": rows.to_pydict()}


def refusal(call):
    try:
        return call()
    except ValueError:
        return "ValueError"


def on_both(calls):
    """Add calls that take a tagged tokenizer of either kind."""
    for make in (word_pieces, characters):
        for name, call in calls.items():
            CALLS[f"{make.__name__}: {name}"] = lambda make=make, call=call: call(make())


def windows(max_length):
    return {"max_length": max_length, "stride": 1, "truncation": True, "return_overflowing_tokens": True}


def tag_calls(**mode):
    def dataset(tok, **options):
        rows = Dataset.from_dict({"text": [PLAIN[:28], "Bo"], "other": ["in", "met"], "spans": [SPANS[2:], []]})
        return table(te.tokenize_dataset(rows, tok, **options, **mode).data.table)

    return {
        "tags": lambda tok: encoded(tok(TAGGED, **EVERY_COLUMN, **mode)),
        "crossed tags": lambda tok: dict(tok(CROSSED, **mode)),
        "tagged pair": lambda tok: encoded(tok("<PER>Ada</PER>", "in <LOC>Paris</LOC>", **EVERY_COLUMN, **mode)),
        "tags cut": lambda tok: dict(tok(TAGGED, truncation=True, max_length=6, **mode)),
        "tagged windows": lambda tok: dict(tok([CROSSED, TAGGED[:27]], **windows(9), **EVERY_COLUMN, **mode)),
        "char_spans": lambda tok: encoded(tok(PLAIN[:31], char_spans=SPANS, **EVERY_COLUMN, **mode)),
        "char_spans in windows": lambda tok: dict(tok([PLAIN[:31]], char_spans=[SPANS], **windows(10), **mode)),
        "tagged split words": lambda tok: encoded(
            tok(["<PER>Ada", "Bo</PER>", "in"], is_split_into_words=True, **mode)
        ),
        "bad tags refused": lambda tok: refusal(lambda: dict(tok(BAD, **mode))),
        "bad tags repaired": lambda tok: dict(tok(BAD, on_bad_tags="repair", **EVERY_COLUMN, **mode)),
        "bad tags kept": lambda tok: dict(tok(BAD, on_bad_tags="keep", **mode)),
        "tags padded": lambda tok: dict(tok([CROSSED, "Bo"], padding=True, return_tensors="np", **mode)),
        "tags padded later": lambda tok: dict(tok.pad(tok([CROSSED, "<PER>Bo</PER>"], **mode), padding_side="left")),
        "tags to Arrow": lambda tok: table(tok.encode_arrow([CROSSED, "Bo"], **EVERY_COLUMN, **mode)),
        "dataset with spans": partial(dataset, char_spans_column="spans"),
        "dataset of pairs": partial(dataset, pair_column="other", remove_columns=["spans"], padding=True),
        "dataset in windows": partial(dataset, remove_columns=["spans"], **windows(8)),
    }


on_both(tag_calls())
on_both({f"{name}, no tag tokens": call for name, call in tag_calls(tag_tokens=False).items()})
SETTINGS = "tag_ids on_bad_tags vocab_size special_tokens_map model_input_names padding_side truncation_side is_fast"
on_both(
    {
        "settings": lambda tok: {name: getattr(tok, name) for name in SETTINGS.split()} | tok.get_vocab(),
        "plain": lambda tok: encoded(tok(PLAIN, **EVERY_COLUMN)),
        "byte offsets": lambda tok: dict(tok("cafés, 中 🦉", offset_unit="byte", return_offsets_mapping=True)),
        "pair cut": lambda tok: encoded(tok("Ada met Bo", PLAIN, truncation=True, max_length=9)),
        "pair windows": lambda tok: encoded(tok("Bo", PLAIN[:19], **windows(9) | {"truncation": "only_second"})),
        "split words": lambda tok: encoded(tok([["Ada", "Lovelace"], ["Bo"]], is_split_into_words=True)),
        "markup as text": lambda tok: dict(tok("<PER>Bo", split_special_tokens=True)),
        "padded to a multiple": lambda tok: dict(tok(["Ada", ""], padding=True, pad_to_multiple_of=4)),
        "padded with labels": lambda tok: dict(
            tok.pad([{"input_ids": [5, 6, 7], "labels": [2, 3, 4]}, {"input_ids": [5], "labels": [2]}])
        ),
        "encode by position": lambda tok: tok.encode("Ada met", "Bo", False, "max_length", True, 12),
        "tokenize": lambda tok: tok.tokenize(TAGGED),
        "decode": lambda tok: [
            tok.decode(tok.encode(TAGGED), **options)
            for options in (
                {},
                {"skip_special_tokens": True},
                {"skip_tags": True},
                {"stop_at_eos": bool(tok.eos_token)},
            )
        ],
        "batch_decode": lambda tok: tok.batch_decode(tok([PLAIN, CROSSED], padding=True)["input_ids"]),
        "find_tags": te.find_tags,
    }
)
for make in (word_pieces, characters):
    CALLS[f"{make.__name__}: no tags declared"] = lambda make=make: encoded(make([])("<PER>Ada</PER> <b>"))
CALLS["find_tags"] = lambda: te.find_tags([TAGGED, "<br> a < b", "<h1 class='x'>", "</h1>"])


def set_by_formula(model):
    with torch.no_grad():
        for name, weight in model.named_parameters():
            steps = torch.arange(weight.numel(), dtype=torch.float64)
            weight.copy_(torch.sin(0.37 * steps**2 + zlib.crc32(name.encode()) % 100).view_as(weight) / 2)
    return model.eval()


def backbone(tok):
    family = "roberta" if isinstance(tok, transformers.RobertaTokenizer) else "bert"
    sizes = {"hidden_size": 4, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.AutoConfig.for_model(family, vocab_size=len(tok), pad_token_id=tok.pad_token_id, **sizes)
    return transformers.AutoModel.from_config(config)


@cache
def model_and_tokenizer(kind, make):
    tok = make()
    tags = {"tags": TAGS} if make in (stock_bert, stock_bytes) else {}
    if kind == "stock model":
        model = backbone(word_pieces([]) if make is word_pieces else tok)
    elif kind == "layer":
        model = te.TokEmbedModel(te.TokEmbedConfig.for_tokenizer(tok, embedding_dim=4, **tags))
    else:
        with tempfile.TemporaryDirectory() as folder:
            backbone(word_pieces([]) if make is word_pieces else tok).save_pretrained(folder)
            model = te.TokEmbedModel.from_backbone(folder, tok, **tags)
    return set_by_formula(model), tok


def embedded(kind, make, text, **options):
    model, tok = model_and_tokenizer(kind, make)
    texts = [text.replace("|", tok.sep_token or ""), "Bo"]
    return te.embed(model, tok, texts, **options).to_dict()


def add_embed_calls(make, kinds):
    plain, tagged = "Ada met Bo | in Paris.", "<PER>Ada</PER> met <PER>Bo | in <LOC>Paris</LOC></PER>."
    spans = [[(8, 10, "PER"), (0, 10, "LOC")], []]
    ours = make in (word_pieces, characters)

    def add(kind, name, text, **options):
        CALLS[f"embed, {make.__name__}, {kind}: {name}"] = partial(embedded, kind, make, text, **options)

    for kind in kinds:
        for by in ("text", "segment", "word"):
            add(kind, f"plain by {by}", plain, by=by)
            add(kind, f"plain by {by} in windows", plain, by=by, max_length=6)
        add(kind, "max, normalized", plain, pooling="max", normalize=True)
        add(kind, "first by word", plain, by="word", pooling="first")
        add(kind, "char_spans by tag", plain, by="tag", char_spans=spans)
        if kind == "layer":
            add(kind, "char_spans by tag in windows", plain, by="tag", char_spans=spans, max_length=8)
        if kind == "stock model" and not ours:
            continue
        add(kind, "char_spans by text", plain, char_spans=spans)
        for by in ("text", "segment", "word", "tag"):
            add(kind, f"tags by {by}", tagged, by=by)
            if kind == "layer":
                add(kind, f"tags by {by} in windows", tagged, by=by, max_length=8)
            if ours:
                add(kind, f"tags by {by}, no tag tokens", tagged, by=by, tag_tokens=False)
        if ours:
            add(kind, "bad tags repaired", BAD, by="tag", on_bad_tags="repair")


for make in (word_pieces, stock_bert, stock_bytes):
    add_embed_calls(make, ["layer", "backbone", "stock model"])
add_embed_calls(characters, ["layer"])
