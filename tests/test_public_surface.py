"""What we promise to keep, and the direction in which the package's parts depend on each other."""

import ast
from pathlib import Path

import hf_tokembed as te

PUBLIC = """
    WordPieceTokenizer CharacterTokenizer TaggedTokenizer load_tokenizer read_tags find_tags
    Vocab merge_vocab MergeReport
    SegmentTagEmbedding SpanPooler sparse_softmax softmax_pools flat_offsets
    TokEmbedForSpanClassification TokEmbedForSeq2SeqLM
    TokEmbedConfig TokEmbedModel TokEmbedForCausalLM TokEmbedForMaskedLM TokEmbedForSequenceClassification
    TokEmbedForTokenClassification TokEmbedForQuestionAnswering tokenize_dataset embed
    predict_spans
"""
# A part may import only from the rows below its own.
ROWS = [
    {"cli"},
    {"data"},
    {"models"},
    {"tokenization"},
    {"layers", "vocab"},
    {"vocab_files", "grow", "saving", "_core"},
    {"errors", "_compat", "loaded"},
]


def test_the_public_names_are_exactly_these():
    assert sorted(te.__all__) == sorted(PUBLIC.split())
    assert all(getattr(te, name).__doc__ for name in te.__all__)


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (f"{name}.".split(".")[1] for name in names if name.split(".")[0] == "hf_tokembed")


def test_imports_go_one_way():
    package = Path(te.__file__).parent
    row_of = {part: row for row, parts in enumerate(ROWS) for part in parts}
    paths = [path for path in package.rglob("*.py") if path != package / "__init__.py"]
    assert len(paths) > 40
    for path in paths:
        part = path.relative_to(package).parts[0].removesuffix(".py")
        for other in set(imported_parts(path)) - {part}:
            # Anything that is no part is a public name, which only the top row may take from the package itself.
            assert row_of.get(other, 1) > row_of[part], f"{path} imports {other or 'the package'}"
