import numpy as np
import pyarrow as pa
import pytest
import torch
from datasets import Dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from hf_tokembed import CharacterTokenizer, tokenize_dataset


@pytest.fixture
def cab():
    return CharacterTokenizer.train("cab")


def test_ids_follow_the_special_tokens_in_code_point_order(cab):
    assert len(cab) == 6
    assert cab.encode("cab") == [1, 5, 3, 4]
    assert CharacterTokenizer.train("cab", add_eos_token=True).encode("cab") == [1, 5, 3, 4, 2]


def test_a_token_set_to_none_moves_the_rest_down():
    assert CharacterTokenizer.train("ab", pad_token=None, add_eos_token=True).encode("ab") == [0, 2, 3, 1]


def test_further_special_tokens_and_tags_follow_the_characters():
    tokenizer = CharacterTokenizer.train("ab", unk_token="<UNK>", sep_token="<SEP>")
    tokenizer.add_tags(["T"])
    assert tokenizer.convert_ids_to_tokens(range(3, 9)) == ["a", "b", "<UNK>", "<SEP>", "<T>", "</T>"]
    assert tokenizer.encode("<T>a</T>", "b") == [1, 7, 3, 8, 6, 4]


@pytest.mark.parametrize("container", [list, np.array, torch.tensor])
def test_a_target_is_the_ids_shifted_then_eos(cab, container):
    assert np.array_equal(cab.create_target(container([1, 5, 3, 4])), [5, 3, 4, 2])
    assert np.array_equal(cab.create_target(container([[1, 5, 3], [1, 4, 0]])), [[5, 3, 2], [4, 2, 0]])
    assert type(cab.create_target(container([1, 5]))) is type(container([1]))


def test_decoding_skips_special_tokens_and_stops_at_eos(cab):
    assert cab.decode([1, 3, 2, 4]) == "<BOS>a<EOS>b"
    assert cab.decode([1, 3, 2, 4], skip_special_tokens=True) == "ab"
    assert cab.decode([1, 3, 2, 4], skip_special_tokens=True, stop_at_eos=True) == "a"


@pytest.mark.parametrize("container", [list, np.array, lambda ids: torch.tensor(ids, dtype=torch.bfloat16)])
def test_whole_valued_floats_decode(cab, container):
    assert cab.decode(container([5.0, 3.0])) == "ca"
    with pytest.raises(ValueError, match=r"3\.5 is not an id"):
        cab.decode(container([5.0, 3.5]))
    with pytest.raises(ValueError, match="id 6 at position 1"):
        cab.decode(container([5.0, 6.0]))


def test_an_emoji_is_one_token():
    assert CharacterTokenizer.train("😀").tokenize("😀") == ["😀"]


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1) | st.just("Hi  me\n\n") | st.just(" . ' <EOS>##a"))
def test_known_text_decodes_back_exactly(text):
    tokenizer = CharacterTokenizer.train(text)
    for texts in ([text], pa.array([text])):
        assert tokenizer.batch_decode(tokenizer(texts, add_special_tokens=False)["input_ids"]) == [text]


def test_an_unknown_character_names_itself_and_its_row(cab):
    with pytest.raises(ValueError, match=r"Row 1: the character 'é' \(U\+00E9\) at position 2"):
        cab(["ab", "abé"])
    with pytest.raises(ValueError, match=r"character U\+001B at"):
        cab("\x1b")


def test_an_unknown_character_is_found_at_any_place_in_a_long_text():
    tok = CharacterTokenizer.train("ab", on_unknown="unk", unk_token="<UNK>")
    for place in range(27):
        text = ("aab" * 9)[:place] + "é" + ("aab" * 9)[place:]
        assert tok.encode(text, add_special_tokens=False) == tok.convert_tokens_to_ids(list(text))


def test_unknown_characters_can_become_the_unknown_token():
    with pytest.raises(ValueError, match="unk_token"):
        CharacterTokenizer.train("ab", on_unknown="unk")
    assert CharacterTokenizer.train("ab", on_unknown="unk", unk_token="<UNK>").encode("a😀") == [1, 3, 5]


def test_random_substitutes_are_characters_and_repeat_for_a_seed():
    def encode(seed):
        return CharacterTokenizer.train("abcdef", on_unknown="random", seed=seed).encode("uvwxyz😀é" * 2)[1:]

    assert encode(1) == encode(1) != encode(2)
    assert set(encode(1)) <= set(range(3, 9))
    assert len(set(encode(1))) > 1


def test_windows_offsets_and_words_work_as_for_wordpiece():
    tokenizer = CharacterTokenizer.train("ab é")
    options = {"max_length": 4, "stride": 1, "return_overflowing_tokens": True, "return_offsets_mapping": True}
    result = tokenizer("ab éa", truncation=True, offset_unit="byte", **options)
    assert result["offset_mapping"] == [[(0, 0), (0, 1), (1, 2), (2, 3)], [(0, 0), (2, 3), (3, 5), (5, 6)]]
    assert [result.word_ids(0), result.word_ids(1)] == [[None, 0, 0, None], [None, None, 1, 1]]


def test_it_trains_on_a_column_and_tokenizes_a_dataset():
    dataset = Dataset.from_dict({"text": ["ca", "b"]})
    tokenizer = CharacterTokenizer.train(dataset["text"])
    assert tokenize_dataset(dataset, tokenizer)["input_ids"][:] == [[1, 5, 3], [1, 4]]


@pytest.mark.parametrize("options", [{}, {"on_unknown": "unk", "unk_token": "?"}, {"on_unknown": "random", "seed": 5}])
def test_it_survives_saving(tmp_path, options):
    tokenizer = CharacterTokenizer.train(
        "a \n\r\x00😀", pad_token=None, add_bos_token=False, add_eos_token=True, **options
    )
    tokenizer.save_pretrained(tmp_path)
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    text = "\r\n a\x00😀" + "xyz" * bool(options)
    assert type(loaded) is CharacterTokenizer
    assert loaded.encode(text) == tokenizer.encode(text)
    assert loaded.get_vocab() == tokenizer.get_vocab()
    assert loaded.pad_token is None
