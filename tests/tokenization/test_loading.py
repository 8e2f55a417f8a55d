"""Every way to load a tokenizer, and saving one."""

import copy
import json
import pickle
import subprocess
import sys

import pytest
from transformers import AutoTokenizer, BertTokenizer, PreTrainedTokenizer

import hf_tokembed as te

TEXT = "Unaffable café 中"


@pytest.fixture
def document(tiny):
    return json.loads(tiny.backend_tokenizer.to_str())


def test_every_source_gives_the_same_tokenizer(tiny, document, tmp_path):
    tiny.save_pretrained(tmp_path)
    load = te.WordPieceTokenizer
    for tokenizer in (
        load(vocab=tiny.get_vocab()),
        load(vocab=str(tmp_path / "vocab.txt")),
        load(vocab_file=tmp_path / "vocab.txt"),
        load(tokenizer_file=tmp_path / "tokenizer.json"),
        load(tokenizer_object=tiny.backend_tokenizer),
        load.from_json(document),
        load.from_json(json.dumps(document)),
        load.from_json(json.dumps(document).encode("utf-8-sig")),
        load.from_pretrained(tmp_path),
        load.from_pretrained(tmp_path / "vocab.txt"),
        load.from_pretrained(tmp_path / "tokenizer.json"),
        AutoTokenizer.from_pretrained(tmp_path),
        pickle.loads(pickle.dumps(tiny)),
        copy.deepcopy(tiny),
        copy.copy(tiny),
    ):
        assert type(tokenizer) is te.WordPieceTokenizer
        assert isinstance(tokenizer, PreTrainedTokenizer)
        assert dict(tokenizer([TEXT, ""], ["un", "un"], padding=True)) == dict(
            tiny([TEXT, ""], ["un", "un"], padding=True)
        )
        assert tokenizer.special_tokens_map == tiny.special_tokens_map


def test_a_copy_is_independent(tiny):
    twin = copy.deepcopy(tiny)
    twin.add_tokens(["new"])
    assert (len(tiny), len(twin)) == (10, 11)


def test_a_missing_or_empty_vocabulary_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="no vocabulary"):
        te.WordPieceTokenizer()
    with pytest.raises(ValueError, match="empty"):
        te.WordPieceTokenizer(vocab={})
    with pytest.raises(OSError, match=r"nothing\.txt"):
        te.WordPieceTokenizer(vocab_file=tmp_path / "nothing.txt")
    with pytest.raises(OSError, match=r"has no tokenizer\.json or vocab\.txt"):
        te.WordPieceTokenizer.from_pretrained(tmp_path)
    (tmp_path / "vocab.txt").touch()
    with pytest.raises(ValueError, match="empty"):
        te.WordPieceTokenizer.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("part", "kind"),
    [
        ("model", "BPE"),
        ("normalizer", "NFKC"),
        ("pre_tokenizer", "ByteLevel"),
        ("post_processor", "ByteLevel"),
        ("decoder", "Metaspace"),
    ],
)
def test_another_pipeline_is_refused_by_the_name_of_the_part(document, part, kind):
    document[part]["type"] = kind
    with pytest.raises(ValueError, match=f"its {part} is {kind}"):
        te.WordPieceTokenizer.from_json(document)


def test_a_checkpoint_that_is_not_wordpiece_is_refused():
    with pytest.raises(ValueError, match=r"its model is .*AutoTokenizer"):
        te.WordPieceTokenizer.from_pretrained("distilbert/distilgpt2")


def test_settings_tags_and_added_tokens_survive_saving(tiny, tmp_path):
    tiny.add_tokens(["New"])
    tiny.add_tags(["PER", "loc"])
    tiny.add_special_tokens({"extra_special_tokens": ["<x>"]})
    tiny.do_lower_case, tiny.padding_side, tiny.on_bad_tags, tiny.model_max_length = False, "left", "repair", 12
    tiny.save_pretrained(tmp_path)
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    texts = ["<PER>New un</PER> Un <x> <loc>cafe " * 2, "un"]
    assert dict(loaded(texts, padding=True, truncation=True)) == dict(tiny(texts, padding=True, truncation=True))
    assert loaded.tag_ids == tiny.tag_ids
    assert loaded.added_tokens_decoder == tiny.added_tokens_decoder
    assert te.WordPieceTokenizer.from_pretrained(tmp_path, do_lower_case=True).tokenize("Un") == ["un"]


def test_a_newer_format_is_refused(tiny, tmp_path):
    tiny.save_pretrained(tmp_path)
    file = tmp_path / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"tokembed_format": 4}))
    with pytest.raises(ValueError, match=r"format 4.*Upgrade"):
        AutoTokenizer.from_pretrained(tmp_path)


def test_importing_us_changes_nothing_for_other_checkpoints(stock_bert):
    assert type(stock_bert) is BertTokenizer


WITHOUT_IMPORT = """
import json, sys
from transformers import AutoTokenizer

def report(folder, **options):
    tokenizer = AutoTokenizer.from_pretrained(folder, **options)
    return type(tokenizer).__name__, dict(tokenizer("unaffable cafe", "cafe new"))

stock = [report(folder) for folder in sys.argv[1:]]
assert "hf_tokembed" not in sys.modules
ours = [report(folder, trust_remote_code=True) for folder in sys.argv[1:]]
AutoTokenizer.from_pretrained(sys.argv[1], trust_remote_code=True).save_pretrained(sys.argv[1] + "-again")
print(json.dumps([stock, ours]))
"""


def test_a_folder_loads_without_our_import_and_without_our_package(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    with_gaps = te.WordPieceTokenizer({"[PAD]": 0, "[UNK]": 1, "[CLS]": 2, "[SEP]": 3, "cafe": 9})
    with_gaps.add_tokens(["new"])
    tokenizers = [with_gaps, te.CharacterTokenizer.train("unaffable cafe new", add_eos_token=True)]
    folders = [str(tmp_path / name) for name in ("pieces", "characters")]
    for tokenizer, folder in zip(tokenizers, folders, strict=True):
        tokenizer.save_pretrained(folder)
    command = [sys.executable, "-c", WITHOUT_IMPORT, *folders]
    output = subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE).stdout
    stock, ours = json.loads(output)
    expected = [dict(tokenizer("unaffable cafe", "cafe new")) for tokenizer in tokenizers]
    assert stock == [["TokenizersBackend", columns] for columns in expected]
    assert ours == [["WordPieceTokenizer", expected[0]], ["CharacterTokenizer", expected[1]]]
    assert [file.name for file in (tmp_path / "pieces-again").glob("*.py")] == ["tokembed_shim.py"]
