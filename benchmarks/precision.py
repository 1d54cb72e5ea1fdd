"""How far are the numbers under autocast from those of float64?

    python benchmarks/precision.py [--seeds 10]

Each model of the tests' zoo is measured at its initial weights, on all rows. A case's error is the
largest relative error of both cosines, both UDDRs, the gap and the losses.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import torch

import gradgap

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from oracles import seed_all, true_numbers
from zoo import ZOO

TOLERANCE = 1e-2


def errors(animal, dtype, seed):
    """The case's error, the cosine's absolute error, and the true cosine."""
    seed_all(seed)
    model, data = animal.build(torch.float32)
    loss_fn = torch.autocast("cpu", dtype)(animal.loss_fn)
    result = gradgap.measure(model, loss_fn, **data, samples="all")
    truth = true_numbers(model, animal.loss_fn, data)
    pairs = [(result.losses[name], loss) for name, loss in truth.pop("losses").items()]
    pairs += [(getattr(result, name).value, value) for name, value in truth.items()]
    worst = max(abs(found / true - 1) for found, true in pairs)
    return worst, abs(result.cosine.value - truth["cosine"]), truth["cosine"]


def runs_at_all(animal, dtype):
    model, data = animal.build(torch.float32)
    try:
        with torch.autocast("cpu", dtype):
            loss = animal.mean_loss(model, data["train"])
        loss.backward()
    except RuntimeError:
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    seeds = range(parser.parse_args().seeds)
    warnings.simplefilter("ignore")
    for dtype in (torch.bfloat16, torch.float16):
        names = [name for name, animal in ZOO.items() if runs_at_all(animal, dtype)]
        cases = {(name, seed): errors(ZOO[name], dtype, seed) for name in names for seed in seeds}
        worst, absolute, _ = np.array(list(cases.values())).T
        print(
            f"{dtype}: {(worst <= TOLERANCE).sum()} of {len(cases)} cases within {TOLERANCE}; "
            f"median error {np.median(worst):.1e}; cosine off by at most {absolute.max():.1e}"
        )
        for name in ZOO.keys() - names:
            print(f"  {name}: does not train in this type on this processor")
        for (name, seed), (error, off, cosine) in cases.items():
            if error > TOLERANCE:
                print(f"  {name}, seed {seed}: {error:.1e} (cosine {cosine:.3f}, off by {off:.1e})")


if __name__ == "__main__":
    main()
