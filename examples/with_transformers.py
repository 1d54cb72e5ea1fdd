"""Fine-tune distilgpt2 on COGS, with its generalisation set held out and dev as the control.

    python examples/with_transformers.py --data-dir cogs

The folder holds train, dev and gen from github.com/najoungkim/COGS, as .tsv or .tsv.gz files.
Needs `pip install 'gradgap[transformers]' peft`.
"""

import argparse
from pathlib import Path

import pandas as pd
import peft
import transformers

from gradgap.integrations.transformers import GradgapCallback

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--data-dir", type=Path, required=True)
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--samples", type=int, default=64)
parser.add_argument("--out", type=Path, default="runs/cogs")
args = parser.parse_args()
transformers.set_seed(0)

name = "distilbert/distilgpt2"
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
tokenizer.pad_token = tokenizer.eos_token


def read(split):
    """Each example is "sentence = logical form", with the loss on the logical form alone."""
    file = next(args.data_dir.glob(f"{split}.tsv*"), None)
    if file is None:
        parser.error(f"{args.data_dir} has no {split}.tsv or {split}.tsv.gz. Check --data-dir.")
    table = pd.read_csv(file, sep="\t", names=["sentence", "form", "case"], keep_default_na=False)
    prompts = tokenizer([f"{text} =" for text in table.sentence]).input_ids
    answers = tokenizer([f" {text}{tokenizer.eos_token}" for text in table.form]).input_ids
    return [
        {"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer}
        for prompt, answer in zip(prompts, answers, strict=True)
    ]


train_set, gen_set, dev_set = read("train"), read("gen"), read("dev")

lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", fan_in_fan_out=True)
model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(name), lora)

settings = transformers.TrainingArguments(
    args.out,
    max_steps=args.steps,
    per_device_train_batch_size=4,
    learning_rate=1e-3,
    lr_scheduler_type="constant",
    logging_steps=10,
    save_strategy="no",
    dataloader_pin_memory=False,
)
collator = transformers.DataCollatorForSeq2Seq(tokenizer)
trainer = transformers.Trainer(model, settings, collator, train_set)

callback = GradgapCallback(
    trainer,
    held_out=gen_set,
    control=dev_set,
    samples=args.samples,
    batch_size=1,  # some of gen's examples are ten times as long as the rest: pad nothing
    every=max(1, args.steps // 4),
    out=args.out,
)
trainer.add_callback(callback)
trainer.train()

print(callback.run)
