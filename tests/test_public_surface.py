"""The names that we promise to keep."""

from datasets import Dataset

import hf_tokembed as te

PUBLIC = """
    WordPieceTokenizer CharacterTokenizer TaggedTokenizer load_tokenizer read_tags find_tags
    read_conll write_conll write_tags score_spans span_metrics
    Vocab merge_vocab MergeReport
    SegmentTagEmbedding SpanPooler sparse_softmax softmax_pools flat_offsets
    TokEmbedForSpanClassification TokEmbedForSpanFinding TokEmbedForSeq2SeqLM
    TokEmbedConfig TokEmbedModel TokEmbedForCausalLM TokEmbedForMaskedLM TokEmbedForSequenceClassification
    TokEmbedForTokenClassification TokEmbedForQuestionAnswering tokenize_dataset embed
    predict_answers predict_spans
"""


def test_the_public_names_are_exactly_these():
    assert sorted(te.__all__) == sorted(PUBLIC.split())
    assert all(getattr(te, name).__doc__ for name in te.__all__)


def test_a_mapped_function_that_names_the_package_is_cached_wherever_that_is_installed():
    rows = Dataset.from_dict({"text": ["<X>a</X>"]})
    first, second = (rows.map(lambda row: {"text": te.read_tags(row["text"])[0]}) for _ in range(2))
    assert first._fingerprint == second._fingerprint
