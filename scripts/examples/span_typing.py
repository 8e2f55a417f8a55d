"""Fine-tune all-MiniLM-L6-v2 to give every marked span of a sentence its entity type, in one pass (GUM).

    python scripts/examples/span_typing.py tagged_gum_nested.jsonl

Each line of the data is {"text": "<person>Ada</person> saw <place>Paris</place>.", "doc": "a name"}, with XML's
escapes. Tags may nest. The model sees only the plain text. Every sixth document is held out.
"""

import argparse
import tempfile
import time

import torch
from datasets import Dataset
from transformers import Trainer, TrainingArguments, set_seed

import hf_tokembed as te


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--rate", type=float, default=1.5e-4)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def split_markup(row: dict) -> dict:
    text, spans = te.read_tags(row["text"], markup="xml")
    return {"text": text, "spans": [{"start": start, "end": end, "label": label} for start, end, label in spans]}


def main() -> None:
    args = parse_args()
    set_seed(args.seed)
    rows = Dataset.from_json(args.data).map(split_markup)
    labels = sorted({span["label"] for spans in rows["spans"] for span in spans})
    label2id = {label: id_ for id_, label in enumerate(labels)}
    held_out = set(sorted(rows.unique("doc"))[5::6])

    tok = te.load_tokenizer(args.model)
    model = te.TokEmbedForSpanClassification.from_backbone(
        args.model, tok, id2label=dict(enumerate(labels)), label2id=label2id
    )
    rows = rows.map(lambda batch: tok(batch["text"], target_spans=batch["spans"], label2id=label2id), batched=True)
    train = rows.filter(lambda doc: doc not in held_out, input_columns="doc")
    test = rows.filter(lambda doc: doc in held_out, input_columns="doc")

    # The head starts from nothing, so it learns faster than the body.
    body = [*model.embedding.parameters(), *model.backbone.parameters()]
    groups = [{"params": body}, {"params": model.score.parameters(), "lr": 2e-3}]
    optimizer = torch.optim.AdamW(groups, lr=args.rate, fused=True)
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            per_device_train_batch_size=32,
            train_sampling_strategy="group_by_length",
            num_train_epochs=args.epochs,
            warmup_steps=20,
            save_strategy="no",
            seed=args.seed,
        )
        trainer = Trainer(model, settings, train_dataset=train, processing_class=tok, optimizers=(optimizer, None))
        start = time.process_time()
        trainer.train()
        print(f"training took {time.process_time() - start:.0f} s of CPU time")
        output = trainer.predict(test)

    right = (output.predictions.argmax(-1) == output.label_ids)[output.label_ids != -100]
    print(f"accuracy {100 * right.mean():.2f} on {len(right)} spans of {len(held_out)} documents")


if __name__ == "__main__":
    main()
