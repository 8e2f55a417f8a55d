"""Fine-tune all-MiniLM-L6-v2 to find nested entities (GUM), beside a token classifier that is trained alike.

    python scripts/examples/nested_entities.py tagged_gum_nested.jsonl

Each line of the data is {"text": "<place>the <person>king</person>'s hall</place>", "doc": "a name"}, with XML's
escapes. Every sixth document is held out. A token has one label, so the token classifier learns only the outermost
entities. Both models are scored on all of them.
"""

import argparse
import tempfile
import time

import torch
from datasets import Dataset
from transformers import DataCollatorWithPadding, PreTrainedModel, Trainer, TrainingArguments, set_seed

import hf_tokembed as te


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--only", choices=["finder", "classifier"], help="train just this one")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--rate", type=float, default=2.5e-4)
    parser.add_argument("--fold", type=int, choices=range(6), default=5, help="the first document to hold out")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", metavar="FOLDER", help="keep each model in a folder under this one")
    return parser.parse_args()


def split_markup(row: dict) -> dict:
    text, spans = te.read_tags(row["text"], markup="xml")
    return {"text": text, "spans": [{"start": start, "end": end, "label": label} for start, end, label in spans]}


def train(model: PreTrainedModel, rows: Dataset, collator: DataCollatorWithPadding, args: argparse.Namespace) -> None:
    model.get_input_embeddings().requires_grad_(False)  # half of the weights, and most of its rows are never seen
    # The head starts from nothing, so it learns faster than the body.
    body = dict.fromkeys(model.base_model.parameters())
    head = [weight for weight in model.parameters() if weight not in body]
    groups = [{"params": list(body)}, {"params": head, "lr": 4 * args.rate}]
    optimizer = torch.optim.AdamW(groups, lr=args.rate, fused=True)
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            per_device_train_batch_size=16,
            train_sampling_strategy="group_by_length",
            num_train_epochs=args.epochs,
            warmup_steps=0.06,
            save_strategy="no",
            seed=args.seed,
        )
        Trainer(model, settings, collator, rows, optimizers=(optimizer, None)).train()


def main() -> None:
    args = parse_args()
    rows = Dataset.from_json(args.data).map(split_markup)
    held_out = set(sorted(rows.unique("doc"))[args.fold :: 6])
    taught = rows.filter(lambda doc: doc not in held_out, input_columns="doc")
    test = rows.filter(lambda doc: doc in held_out, input_columns="doc")
    types = sorted({span["label"] for spans in rows["spans"] for span in spans})
    tok = te.load_tokenizer(args.model)

    setups = {
        "finder": (te.TokEmbedForSpanFinding, types, {"target_spans_column": "spans"}),
        "classifier": (
            te.TokEmbedForTokenClassification,
            ["O", *(f"{prefix}-{name}" for name in types for prefix in "BI")],
            {"label_spans_column": "spans", "on_overlap": "longest"},
        ),
    }
    for name in [args.only] if args.only else setups:
        set_seed(args.seed)
        (kind, labels, options), start = setups[name], time.process_time()
        label2id = {label: id_ for id_, label in enumerate(labels)}
        model = kind.from_backbone(args.model, tok, id2label=dict(enumerate(labels)), label2id=label2id)
        tokens = te.tokenize_dataset(taught, tok, "text", label2id=label2id, **options)
        train(model, tokens, DataCollatorWithPadding(tok), args)
        if args.save:
            model.save_pretrained(f"{args.save}/{name}")
            tok.save_pretrained(f"{args.save}/{name}")
        scores = te.score_spans(test["spans"], te.predict_spans(model, tok, test))
        figures = ", ".join(f"{key} {100 * scores[key]:.1f}" for key in ("precision", "recall", "f1"))
        print(f"{name}: {figures} on {scores['support']} entities, in {time.process_time() - start:.0f} s of CPU time")


if __name__ == "__main__":
    main()
