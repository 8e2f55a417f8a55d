"""transformers' tokenizer tests, bound to our classes. Run by scripts/upstream-suite, which downloads them."""

import shutil
import string
import tempfile
import unittest
from unittest import mock

from tokenizers.models import WordPiece
from transformers import AutoTokenizer, RobertaTokenizer, TokenizersBackend

import hf_tokembed as te
from tests import test_tokenization_common as common
from tests import test_tokenizers_backend_mixin as backend

BERT = "google-bert/bert-base-uncased"
ROBERTA = "FacebookAI/roberta-base"
TEXT = common.TokenizerTesterMixin.integration_test_input_string


class OurSuite(common.TokenizerTesterMixin):
    def setUp(self):
        # The suite tells the two overflow layouts apart by class. Ours is the fast one: a row per window.
        self.enterContext(mock.patch.object(common, "TokenizersBackend", (TokenizersBackend, self.tokenizer_class)))

    def get_extracted_tokenizer(self, reference_tokenizer=None):
        # The suite builds from a token -> id dict only if this attribute names such a model, else from Unigram scores.
        with mock.patch.object(self.tokenizer_class, "model", WordPiece, create=True):
            return super().get_extracted_tokenizer(reference_tokenizer)

    @unittest.skip("written for processors (it reads `.tokenizer`); stock BertTokenizer skips it too")
    def test_chat_template_save_loading(self): ...


class SameAsStock(OurSuite):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        stock = AutoTokenizer.from_pretrained(cls.from_pretrained_id[0])
        ids = stock.encode(TEXT, add_special_tokens=False)
        cls.integration_expected_tokens = stock.tokenize(TEXT)
        cls.integration_expected_token_ids = ids
        cls.integration_expected_decoded_text = stock.decode(ids, clean_up_tokenization_spaces=False)


class TestWordPiece(SameAsStock, unittest.TestCase):
    tokenizer_class = te.WordPieceTokenizer
    from_pretrained_id = BERT


class TestWordPieceAlignmentAndTraining(backend.TokenizersBackendTesterMixin, unittest.TestCase):
    tokenizer_class = te.WordPieceTokenizer
    from_pretrained_id = BERT


class TestTagged(SameAsStock, unittest.TestCase):
    tokenizer_class = te.TaggedTokenizer
    from_pretrained_id = ROBERTA

    def get_extracted_tokenizer(self, reference_tokenizer=None):
        # A vocabulary and its merges do not say how to split a text, so a stock class builds the pipeline around them.
        with mock.patch.object(self, "tokenizer_class", RobertaTokenizer):
            stock = common.TokenizerTesterMixin.get_extracted_tokenizer(self, reference_tokenizer)
        return te.TaggedTokenizer(stock)

    @unittest.skip("it wants `tokenizer` and `tags` in init_kwargs, but like `vocab` they are saved in other ways")
    def test_tokenizer_store_full_signature(self): ...


class TestTaggedAlignmentAndTraining(backend.TokenizersBackendTesterMixin, unittest.TestCase):
    tokenizer_class = te.TaggedTokenizer
    from_pretrained_id = ROBERTA


class TestCharacter(OurSuite, unittest.TestCase):
    tokenizer_class = te.CharacterTokenizer

    @classmethod
    def setUpClass(cls):
        cls.from_pretrained_id = tempfile.mkdtemp()
        cls.addClassCleanup(shutil.rmtree, cls.from_pretrained_id)
        corpus = string.printable + TEXT + "Şşţăâî"  # One test has Romanian text.
        te.CharacterTokenizer.train(corpus).save_pretrained(cls.from_pretrained_id)
        super().setUpClass()
        ids = {char: id for id, char in enumerate(sorted(set(corpus)), 3)}  # After pad, BOS and EOS.
        cls.integration_expected_tokens = list(TEXT)
        cls.integration_expected_token_ids = [ids[char] for char in TEXT]
        cls.integration_expected_decoded_text = TEXT

    @unittest.skip("it expects spaces to vanish between words, and here a space is a token that split words lack")
    def test_pretokenized_inputs(self): ...
