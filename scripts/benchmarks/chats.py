"""The workloads on chats: our job, and `map` over `apply_chat_template` with the assistant's masks."""

import gzip
import json
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from spans import Timed

MARKED, UNMARKED = "HuggingFaceTB/SmolLM3-3B", "HuggingFaceTB/SmolLM2-135M-Instruct"  # by `{% generation %}`
ROWS = 10_000  # for both sides, since each `map` first spends a fixed time on hashing its tokenizer


def chat_dataset(ours: bool, tokenizer: Any, path: str) -> Timed:
    """The chats that call no tool, since both templates drop tool calls. Stock's masks are empty on SmolLM2."""
    import datasets

    import hf_tokembed as te

    lines = (gzip.decompress if path.endswith(".gz") else bytes)(Path(path).read_bytes()).splitlines()
    chats = [json.loads(line)["messages"] for line in lines]
    chats = [chat for chat in chats if not any("tool_calls" in message for message in chat)]
    datasets.disable_progress_bars()
    dataset = datasets.Dataset.from_dict({"messages": list(islice(cycle(chats), ROWS))})
    if ours:
        return lambda: te.tokenize_dataset(dataset, tokenizer, messages_column="messages", train_on="assistant"), ROWS

    def masked(batch: dict[str, Any]) -> Any:
        return tokenizer.apply_chat_template(batch["messages"], return_assistant_tokens_mask=True)

    return lambda: dataset.map(masked, batched=True), ROWS
