"""What a call brings for its rows besides their texts."""

from typing import Any, NamedTuple

from hf_tokembed.spans.records import Spans


class Extras(NamedTuple):
    """The core takes these fields by name."""

    segment_ends: Any = None
    in_step: bool = False
    char_spans: Spans | None = None
    label_spans: Spans | None = None
    word_labels: Spans | None = None
    target_spans: Spans | None = None
    answer_spans: Spans | None = None
    # Of chats: what a model must write, where each role takes over, and where a special token is broken into text.
    trained_spans: Spans | None = None
    role_spans: Spans | None = None
    breaks: Spans | None = None
