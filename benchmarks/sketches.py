"""How far does a sketch move a probe's numbers, beside how far the sample does?

    python benchmarks/sketches.py [--draws 40] [--cogs DIR]

Each sample is probed twice, with sketches and with whole gradients. docs/research/performance.md
has the results. With COGS's folder, distilgpt2 is measured too, whose whole gradients take 8 GB.
"""

import argparse
import math
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import nn

import gradgap
from gradgap._paper.experiments import data_sets
from gradgap._session.consumers import gram


def compare(name, model, loss_fn, data, draws, **options):
    def run():
        monitor = gradgap.Monitor(model, loss_fn, **data, every=1, layers=0, **options)
        for _ in range(draws - 1):
            monitor.step()
        return monitor.run.probes

    sketched = run()
    with mock.patch.object(gram, "MOST_WHOLE_BYTES", math.inf):
        whole = run()
    cells = [name, f"{sketched[0].sketch:,}"]
    for read in (
        lambda probe: probe.plain.cosine,
        lambda probe: probe.cosine.value,
        lambda probe: probe.uddr_train.value,
    ):
        pairs = np.array([[read(a), read(b)] for a, b in zip(sketched, whole, strict=True)], float)
        found, truth = pairs[~np.isnan(pairs).any(axis=1)].T
        moved, spread = np.sqrt(np.mean((found - truth) ** 2)), truth.std(ddof=1)
        cells.append(f"{moved:.4f} / {spread:.3f} = {moved / spread:.2f}")
    same = sum(a.verdict == b.verdict for a, b in zip(sketched, whole, strict=True))
    print(f"| {' | '.join(cells)} | {same} of {draws} |", flush=True)


def fashion(folder, draws):
    """Just large enough to be sketched, so the sketch is as short as any."""

    def loss_fn(model, batch):
        logits = model(batch[0])
        return F.cross_entropy(logits[:, :10], batch[1]) + F.cross_entropy(logits[:, 10:], batch[2])

    corpus = data_sets.load("fashion", folder)
    data = {
        n: corpus.batch(r) for n, r in corpus.split_rows("paper", np.random.default_rng(0)).items()
    }
    layers = nn.Linear(2352, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 20)
    model = nn.Sequential(nn.Flatten(), *layers)
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(2001):
        if step in (0, 100, 2000):
            for samples in (256, 2048):
                name = f"Fashion-MNIST, step {step:,}, {samples:,} samples"
                compare(name, model, loss_fn, data, draws, samples=samples, batch_size=256)
        rows = torch.randint(len(data["train"][0]), (256,))
        optimizer.zero_grad()
        loss_fn(model, [column[rows] for column in data["train"]]).backward()
        optimizer.step()


def cogs(folder, draws):
    """The pretrained model, on the first 32 tokens of each "sentence = logical form"."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    def loss_fn(model, batch):
        tokens, mask = batch
        logits = model(tokens, attention_mask=mask, use_cache=False).logits[:, :-1]
        following = tokens.masked_fill(mask == 0, -100)[:, 1:].flatten()
        total = F.cross_entropy(logits.flatten(0, 1), following, reduction="sum")
        return gradgap.Sum(total, mask[:, 1:].sum())

    name = "distilbert/distilgpt2"
    tokenizer, data = AutoTokenizer.from_pretrained(name), {}
    tokenizer.pad_token = tokenizer.eos_token
    for role, split in {"train": "train", "held_out": "gen", "control": "dev"}.items():
        table = pd.read_csv(next(folder.glob(f"{split}.tsv*")), sep="\t", header=None)
        options = {"max_length": 32, "padding": "max_length", "truncation": True}
        encoded = tokenizer(list(table[0] + " = " + table[1]), return_tensors="pt", **options)
        data[role] = encoded.input_ids, encoded.attention_mask
    model = AutoModelForCausalLM.from_pretrained(name)
    compare("distilgpt2 on COGS, 32 samples", model, loss_fn, data, draws, samples=32)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=40, help="a fifth as many for distilgpt2")
    parser.add_argument("--data-dir", type=Path, help="Fashion-MNIST's folder")
    parser.add_argument("--cogs", type=Path, metavar="DIR")
    args = parser.parse_args()
    torch.manual_seed(0)
    print("The root mean square change by the sketch / the standard deviation over samples\n")
    print("| case | length | plain cosine | cosine | `uddr_train` | same verdict |")
    print("|---" * 6 + "|")
    try:
        fashion(args.data_dir, args.draws)
    except gradgap.GradgapError as error:
        parser.error(str(error))
    if args.cogs:
        cogs(args.cogs, max(args.draws // 5, 3))


if __name__ == "__main__":
    main()
