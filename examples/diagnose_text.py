"""MiniLM, fine-tuned for sentiment under the transformers Trainer, and diagnosed on other texts.

    python examples/diagnose_text.py sentences --data-dir DIR

"sentences" trains on Amazon's reviews, and holds out those of Yelp and IMDb. "imdb-edits" trains on
film reviews, and holds out ones that people edited to flip the sentiment. docs/research/data.md has
both. The script then follows the advice, retrains, and scores on rows that nothing has seen.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers as hf

from gradgap.integrations.transformers import GradgapCallback

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("task", choices=["sentences", "imdb-edits"])
parser.add_argument("--data-dir", type=Path, required=True)
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--tokens", type=int, default=64, help="the most tokens of a text")
parser.add_argument("--bf16", action="store_true", help="train in mixed precision")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--out", type=Path)
args = parser.parse_args()


def read_sentences():
    tables = []
    for site in ("amazon", "imdb", "yelp"):
        (file,) = args.data_dir.glob(f"{site}*labelled.txt")
        table = pd.read_csv(file, sep="\t", names=["text", "label"], quoting=csv.QUOTE_NONE)
        tables.append(table.assign(site=site))
    amazon = tables[0].sample(frac=1, random_state=args.seed)
    others = pd.concat(tables[1:]).sample(frac=1, random_state=args.seed)
    return amazon[:700], amazon[700:], others[:1000], others[1000:]


def read_imdb_edits():
    def read(*names):
        files = [args.data_dir / f"imdb_{name}.tsv.gz" for name in names]
        table = pd.concat(pd.read_csv(file, sep="\t") for file in files)
        labels = (table["Sentiment"] == "Positive").astype(int)
        return pd.DataFrame({"text": table["Text"], "label": labels})

    # The edits of the training reviews are left out, since their originals are trained on.
    train = read("orig_train").sample(frac=1, random_state=args.seed)
    return train[:700], train[700:1200], read("new_test"), read("new_dev")


train, control, held_out, test = (read_sentences if args.task == "sentences" else read_imdb_edits)()
tokenizer = hf.AutoTokenizer.from_pretrained(args.model)


def examples(table):
    tokens = tokenizer(list(table["text"]), truncation=True, max_length=args.tokens)["input_ids"]
    return [{"input_ids": t, "labels": y} for t, y in zip(tokens, table["label"], strict=True)]


def correct(model, batch):
    return model(**batch).logits.argmax(1) == batch["labels"]


def make_trainer(table):
    hf.set_seed(args.seed)
    settings = hf.TrainingArguments(
        tempfile.mkdtemp(),
        learning_rate=1e-4,
        per_device_train_batch_size=32,
        max_steps=3 * len(train) // 32,
        bf16=args.bf16,
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        disable_tqdm=True,
        seed=args.seed,
    )
    model = hf.AutoModelForSequenceClassification.from_pretrained(args.model, num_labels=2)
    return hf.Trainer(model, settings, train_dataset=examples(table), processing_class=tokenizer)


def accuracy(trainer):
    return (trainer.predict(examples(test)).predictions.argmax(1) == test["label"]).mean()


trainer = make_trainer(train)
callback = GradgapCallback(
    trainer, held_out=examples(held_out), control=examples(control), metric=correct, seed=args.seed
)
trainer.add_callback(callback)
trainer.train()

metadata = held_out.drop(columns="text").assign(words=held_out["text"].str.split().str.len())
diagnosis = callback.diagnose(metadata=metadata, out=args.out)
print(diagnosis, end="\n\n")

if diagnosis.best in (None, "add_held_out", "refit_last_layer"):
    # As many held-out rows as the twin had, as a quarter of the training data.
    remedy = "add_held_out"
    added = held_out.sample(diagnosis.remedies[remedy].rows, random_state=args.seed)
    rows = pd.concat([train] * 3 + [added.iloc[np.arange(len(train)) % len(added)]])
else:
    remedy = diagnosis.best
    rows = train.sample(frac=3, replace=True, weights=diagnosis.weights, random_state=args.seed)
retrained = make_trainer(rows)
retrained.train()
print(f"Best: {diagnosis.best}. Predicted gain of {remedy}: {diagnosis.remedies[remedy].gain}")
print(
    f"On {len(test):,} other rows: {accuracy(trainer):.3f} before, {accuracy(retrained):.3f} after"
)
