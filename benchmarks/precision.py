"""How far are the numbers under autocast, or with TF32, from those of float64?

    python benchmarks/precision.py [--seeds 10]

Each model of the tests' zoo is measured at its initial weights, on all rows. A case's error is the
largest relative error of both cosines, both UDDRs, the gap and the losses. TF32 is imitated on the
CPU: the factors of matrix products and convolutions are rounded to its 10 bits.
"""

import argparse
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gradgap

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from oracles import seed_all, true_numbers
from zoo import ZOO

TOLERANCE = 1e-2
TF32 = "TF32"
TYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16, "tf32": TF32}


class RoundedFactors(TorchDispatchMode):
    """What a GPU's tensor cores do with float32 if they are allowed TF32."""

    def __torch_dispatch__(self, function, _types, args=(), options=None):
        first = {"mm": 0, "bmm": 0, "convolution": 0, "addmm": 1, "baddbmm": 1}
        name, args = function._opname, list(args)
        if name in first or name == "convolution_backward":
            for place in (first[name], first[name] + 1) if name in first else (0, 1, 2):
                args[place] = to_ten_bits(args[place])
        return function(*args, **options or {})


def to_ten_bits(values):
    if values.dtype != torch.float32 or values.layout != torch.strided:
        return values
    return ((values.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)


def errors(animal, dtype, seed):
    """The case's error, the cosine's absolute error, and the true cosine."""
    seed_all(seed)
    model, data = animal.build(torch.float32)
    loss_fn = animal.loss_fn if dtype is TF32 else torch.autocast("cpu", dtype)(animal.loss_fn)
    # oneDNN's LSTM is one operation, whose products could not be rounded.
    torch.backends.mkldnn.enabled = dtype is not TF32
    with RoundedFactors() if dtype is TF32 else nullcontext():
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
    parser.add_argument("--types", nargs="+", choices=TYPES, default=TYPES)
    arguments = parser.parse_args()
    seeds = range(arguments.seeds)
    warnings.simplefilter("ignore")
    for dtype in map(TYPES.get, arguments.types):
        names = [
            name for name, animal in ZOO.items() if dtype is TF32 or runs_at_all(animal, dtype)
        ]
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
