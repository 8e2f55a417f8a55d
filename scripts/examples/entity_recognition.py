"""Fine-tune all-MiniLM-L6-v2 on the entities of a CoNLL file, score it on another, and write its answers (WNUT-17).

python scripts/examples/entity_recognition.py wnut17train.conll.gz emerging.dev.conll.gz predicted.conll
"""

import argparse
import json
import tempfile

from transformers import AutoModelForTokenClassification, Trainer, TrainingArguments, set_seed

import hf_tokembed as te


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("output")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=float, default=2)
    parser.add_argument("--rate", type=float, default=3e-4)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    set_seed(args.seed)
    train, test = te.read_conll(args.train), te.read_conll(args.test)
    types = sorted({span["label"] for rows in (train, test) for spans in rows["spans"] for span in spans})
    id2label = dict(enumerate(["O", *(f"{prefix}-{name}" for name in types for prefix in "BI")]))
    label2id = {label: id_ for id_, label in id2label.items()}

    tok = te.load_tokenizer(args.model)
    model = AutoModelForTokenClassification.from_pretrained(args.model, id2label=id2label, label2id=label2id)
    labelling = {"label_spans_column": "spans", "label2id": label2id, "truncation": True}
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            per_device_train_batch_size=32,
            train_sampling_strategy="group_by_length",
            num_train_epochs=args.epochs,
            learning_rate=args.rate,
            warmup_steps=20,
            eval_strategy="epoch",
            save_strategy="no",
            seed=args.seed,
        )
        Trainer(
            model,
            settings,
            train_dataset=te.tokenize_dataset(train, tok, "text", **labelling),
            eval_dataset=te.tokenize_dataset(test, tok, "text", **labelling),
            processing_class=tok,
            compute_metrics=te.span_metrics(id2label),
        ).train()

    found = te.predict_spans(model, tok, test, words="words")
    te.write_conll(test, found, args.output)
    print(json.dumps(te.score_spans(test["spans"], found)))


if __name__ == "__main__":
    main()
