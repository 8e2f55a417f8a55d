"""Fine-tune SmolLM2-135M-Instruct on chats for a few steps, with roles as segments. Then save it, load it and generate.

    python scripts/examples/chat_fine_tuning.py chats.jsonl.gz

Each line of the data is {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]}.
With --trl, the same rows without segments train transformers' own model in TRL's SFTTrainer.
"""

import argparse
import tempfile

from datasets import Dataset, load_dataset
from transformers import AutoModelForCausalLM, DataCollatorWithPadding, Trainer, TrainingArguments, set_seed

import hf_tokembed as te


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--trl", action="store_true", help="train without segments, in TRL's SFTTrainer")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--max-length", type=int, default=128)
    parser.add_argument("--rate", type=float, default=1e-4)
    parser.add_argument("--question", default="What is the capital of France?")
    return parser.parse_args()


def tokenized(args: argparse.Namespace, tok) -> Dataset:
    chats = load_dataset("json", data_files=args.data, split="train")
    # This model's template drops tool calls, so a chat that has one would be refused.
    chats = chats.filter(lambda row: not any(message.get("tool_calls") for message in row["messages"]))
    options = {"truncation": True, "max_length": args.max_length, "remove_columns": chats.column_names}
    rows = te.tokenize_dataset(chats, tok, messages_column="messages", train_on="assistant", **options)
    return rows.filter(lambda row: max(row["labels"]) >= 0)


def main() -> None:
    args = parse_args()
    set_seed(0)
    tok = te.load_tokenizer(args.model, return_segment_ids=not args.trl)
    rows = tokenized(args, tok)
    settings = {"max_steps": args.steps, "learning_rate": args.rate, "per_device_train_batch_size": 1}
    settings |= {"save_strategy": "no", "logging_steps": max(1, args.steps // 8), "bf16": False}
    with tempfile.TemporaryDirectory() as folder:
        if args.trl:
            from trl import SFTConfig, SFTTrainer

            model = AutoModelForCausalLM.from_pretrained(args.model, dtype="float32")
            trainer = SFTTrainer(model, SFTConfig(folder, **settings), train_dataset=rows, processing_class=tok)
        else:
            model = te.TokEmbedForCausalLM.from_backbone(args.model, tok, dtype="float32")
            config, collator = TrainingArguments(folder, **settings), DataCollatorWithPadding(tok)
            trainer = Trainer(model, config, collator, rows, processing_class=tok)
        batch = trainer.data_collator([trainer.train_dataset[0]])
        print("the trainer has our labels:", batch["labels"][0].tolist() == rows[0]["labels"])
        print(f"mean training loss {trainer.train().training_loss:.3f} on {args.steps} of {len(rows)} chats")
        trainer.save_model(folder)
        tok, model = te.load_tokenizer(folder), AutoModelForCausalLM.from_pretrained(folder)

        question = [{"role": "user", "content": args.question}]
        prompt = tok(messages=question, add_generation_prompt=True, return_tensors="pt").to(model.device)
        options = {"max_new_tokens": 12, "do_sample": False}
        cached, uncached = (model.generate(**prompt, **options, use_cache=each)[0] for each in (True, False))
        print(f"{type(model).__name__}, given {', '.join(prompt)}")
        print("cached equals uncached:", cached.tolist() == uncached.tolist())
        print(tok.decode(cached[prompt["input_ids"].shape[1] :], skip_special_tokens=True))


if __name__ == "__main__":
    main()
