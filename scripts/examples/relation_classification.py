"""Fine-tune all-MiniLM-L6-v2 to name the relation between two tagged spans (SemEval-2010 Task 8).

    python scripts/examples/relation_classification.py train.jsonl test.jsonl

Each line of the data is {"text": "The <e1>child</e1> is in the <e2>cradle</e2>.", "label": "Other"}.
Without a test file, the score is on a fifth of the training file that is held out: choose settings that way.
"""

import argparse
import re
import tempfile
import time

import torch
from datasets import Dataset
from transformers import Trainer, TrainingArguments, set_seed

import hf_tokembed as te

TAGS = ["e1", "e2"]


def macro_f1(gold: list[str], predicted: list[str]) -> float:
    """The task's score: mean F1 of the relations other than Other, where the wrong direction is an error."""
    scores = []
    for relation in {label.split("(")[0] for label in gold} - {"Other"}:
        hits = sum(g == p and g.split("(")[0] == relation for g, p in zip(gold, predicted, strict=True))
        scores.append(2 * hits / sum(label.split("(")[0] == relation for label in gold + predicted))
    return 100 * sum(scores) / len(scores)


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("test", nargs="?")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument(
        "--tags", choices=["none", "tokens", "vector", "both"], default="vector", help="what marks a span"
    )
    parser.add_argument("--pool", choices=["none", "mean", "max", "attention"], default="mean", help="how to pool it")
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--rate", type=float, default=3e-4)
    parser.add_argument("--smoothing", type=float, default=0.1, help="label smoothing")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    set_seed(args.seed)
    train = Dataset.from_json(args.train)
    labels = sorted(train.unique("label"))
    train, test = (train, Dataset.from_json(args.test)) if args.test else train.train_test_split(0.2, seed=0).values()

    tok = te.load_tokenizer(args.model, tags=TAGS, tag_tokens=args.tags != "vector")
    model = te.TokEmbedForSequenceClassification.from_backbone(
        args.model,
        tok,
        id2label=dict(enumerate(labels)),
        use_tags=args.tags in ("vector", "both"),
        **({} if args.pool == "none" else {"pool_tags": TAGS, "pool_mode": args.pool}),
    )

    def encode(rows: dict[str, list[str]]) -> dict[str, list]:
        texts = [re.sub("</?e[12]>", "", text) for text in rows["text"]] if args.tags == "none" else rows["text"]
        encoded = tok(texts, truncation=True)
        return {**encoded, "labels": [labels.index(label) for label in rows["label"]]}

    # The head starts from nothing, so it learns faster than the body. Sentence encoders never train BERT's pooler.
    head = [p for name, p in model.named_parameters() if re.search("classifier|pooler", name)]
    body = [p for name, p in model.named_parameters() if not re.search("classifier|pooler", name)]
    optimizer = torch.optim.AdamW([{"params": body}, {"params": head, "lr": 2e-3}], lr=args.rate, fused=True)

    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            per_device_train_batch_size=32,
            train_sampling_strategy="group_by_length",
            num_train_epochs=args.epochs,
            warmup_steps=40,
            label_smoothing_factor=args.smoothing,
            save_strategy="no",
            seed=args.seed,
        )
        encoded = train.map(encode, batched=True, remove_columns=train.column_names)
        trainer = Trainer(model, settings, train_dataset=encoded, processing_class=tok, optimizers=(optimizer, None))
        start = time.process_time()
        trainer.train()
        print(f"training took {time.process_time() - start:.0f} s of CPU time")
        # Trainer groups by length when it predicts too, so the gold labels are taken from its output.
        output = trainer.predict(test.map(encode, batched=True, remove_columns=test.column_names))

    gold, predicted = ([labels[i] for i in ids] for ids in (output.label_ids, output.predictions.argmax(-1)))
    print(f"macro-F1 {macro_f1(gold, predicted):.2f}")


if __name__ == "__main__":
    main()
