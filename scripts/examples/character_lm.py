"""Train a small character language model on one text file, then print a sample.

    python scripts/examples/character_lm.py tinyshakespeare.txt

The sizes and the schedule are those of nanoGPT's CPU run. The last tenth of the text is held out.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from transformers import GPT2Config, Trainer, TrainingArguments, set_seed

import hf_tokembed as te

CONTEXT = 64


def windows(ids: torch.Tensor, step: int) -> torch.utils.data.Dataset:
    """Rows of CONTEXT + 1 ids. The model shifts the labels itself, so each row makes CONTEXT predictions."""
    rows = ids.unfold(0, CONTEXT + 1, step)
    return torch.utils.data.StackDataset(input_ids=rows, labels=rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    set_seed(args.seed)

    text = args.text.read_text(encoding="utf-8-sig")
    tok = te.CharacterTokenizer.train([text], add_bos_token=False)
    ids = tok(text, return_tensors="pt")["input_ids"][0]
    cut = len(ids) * 9 // 10

    backbone = GPT2Config(
        vocab_size=len(tok),
        n_positions=CONTEXT + 1,
        n_embd=128,
        n_layer=4,
        n_head=4,
        activation_function="gelu",
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        resid_pdrop=0.0,
        bos_token_id=tok.bos_token_id,
        eos_token_id=tok.eos_token_id,
    )
    model = te.TokEmbedForCausalLM(te.TokEmbedConfig.for_tokenizer(tok, text_config=backbone))

    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            per_device_train_batch_size=12,
            max_steps=args.steps,
            learning_rate=1e-3,
            lr_scheduler_type="cosine_with_min_lr",
            lr_scheduler_kwargs={"min_lr": 1e-4},
            warmup_steps=100,
            adam_beta2=0.99,
            weight_decay=0.1,
            save_strategy="no",
            seed=args.seed,
        )
        trainer = Trainer(model, settings, train_dataset=windows(ids[:cut], step=1))
        start = time.process_time()
        trainer.train()
        print(f"training took {time.process_time() - start:.0f} s of CPU time")
        print(f"held-out loss {trainer.evaluate(windows(ids[cut:], step=CONTEXT))['eval_loss']:.3f}")

    # The model has no positions past its context, so each round starts again from the last half of one.
    sample = ids[None, :1].to(model.device)
    for _ in range(15):
        prompt = sample[:, -CONTEXT // 2 :]
        longer = model.generate(prompt, max_new_tokens=CONTEXT // 2, do_sample=True, temperature=0.8)
        sample = torch.cat([sample, longer[:, prompt.shape[1] :]], dim=1)
    print(tok.decode(sample[0], skip_special_tokens=True))


if __name__ == "__main__":
    main()
