"""Arguments that code written for other tokenizers passes to every tokenizer."""

import hf_tokembed as te


def test_naming_the_languages_changes_nothing(tiny):
    assert tiny("cafe", src_lang="en_XX", tgt_lang="ro_RO")["input_ids"] == [2, 8, 3]


def test_spaces_between_special_tokens_is_taken_as_in_stock(shared_bert, stock_bert):
    ids = stock_bert.encode("a [MASK] b")
    for spaces in (True, False):
        expected = stock_bert.decode(ids, spaces_between_special_tokens=spaces)
        assert shared_bert.decode(ids, spaces_between_special_tokens=spaces) == expected
        assert shared_bert.batch_decode([ids], spaces_between_special_tokens=spaces) == [expected]


def test_add_prefix_space_reads_back_and_changes_no_token(tiny):
    spaced = te.WordPieceTokenizer(tiny.get_vocab(), add_prefix_space=True)
    assert (tiny.add_prefix_space, spaced.add_prefix_space) == (False, True)
    assert spaced("cafe", return_offsets_mapping=True) == tiny("cafe", return_offsets_mapping=True)
