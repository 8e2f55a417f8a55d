"""Fine-tune t5-small to write the question that a marked span of a paragraph answers.

    python scripts/examples/question_generation.py squad_answers.jsonl

Each line of the data is {"context": "Ada was born in 1815.", "question": "When was Ada born?", "split": "train",
"spans": [{"start": 16, "end": 20, "label": "answer"}]}. The loss is that of the rows whose split is "test".
"""

import argparse
import tempfile
import time

from datasets import Dataset
from transformers import DataCollatorForSeq2Seq, Seq2SeqTrainer, Seq2SeqTrainingArguments, set_seed

import hf_tokembed as te

MARGIN = 150  # The characters kept on each side of the answer.


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument(
        "--tags", choices=["none", "tokens", "vector", "both"], default="both", help="what marks a span"
    )
    parser.add_argument("--epochs", type=float, default=2)
    parser.add_argument("--rate", type=float, default=5e-4)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    set_seed(args.seed)
    tok = te.load_tokenizer(args.model, tags=["answer"], tag_tokens=args.tags != "vector")
    model = te.TokEmbedForSeq2SeqLM.from_backbone(args.model, tok, use_tags=args.tags in ("vector", "both"))

    def encode(row: dict) -> dict:
        start, end = row["spans"][0]["start"], row["spans"][0]["end"]
        left = max(0, start - MARGIN)
        spans = [] if args.tags == "none" else [(start - left, end - left, "answer")]
        return tok(row["context"][left : end + MARGIN], text_target=row["question"], char_spans=spans)

    rows = Dataset.from_json(args.data)
    train, test = (
        rows.filter(split.__eq__, input_columns="split").map(encode, remove_columns=rows.column_names)
        for split in ("train", "test")
    )
    collator = DataCollatorForSeq2Seq(tok, model)
    with tempfile.TemporaryDirectory() as folder:
        settings = Seq2SeqTrainingArguments(
            folder,
            per_device_train_batch_size=8,
            train_sampling_strategy="group_by_length",
            per_device_eval_batch_size=len(test),  # One batch, so that the loss is the mean over all tokens.
            num_train_epochs=args.epochs,
            learning_rate=args.rate,
            save_strategy="no",
            seed=args.seed,
        )
        trainer = Seq2SeqTrainer(model, settings, collator, train_dataset=train, processing_class=tok)
        start = time.process_time()
        trainer.train()
        print(f"training took {time.process_time() - start:.0f} s of CPU time")
        print(f"held-out loss {trainer.evaluate(test)['eval_loss']:.3f}")

    sample = collator(test.take(3).remove_columns("labels").to_list()).to(model.device)
    print(*tok.batch_decode(model.generate(**sample, max_new_tokens=30), skip_special_tokens=True), sep="\n")


if __name__ == "__main__":
    main()
