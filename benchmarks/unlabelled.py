"""Without labels, what singles out a faulty camera: the entropy's gradient, or the confidence?

    python benchmarks/unlabelled.py [--seeds 10] [--first-seed 0] [--data-dir DIR]

Each seed trains a small network on Fashion-MNIST at 14×14, and deals fresh images to six cameras.
The first camera has a fault, or none has. docs/research/measurements.md has the results.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import ttest_ind
from torch import nn

import gradgap
from gradgap._paper.data import fashion

TRAIN_ROWS = 10_000
CONTROL_ROWS = 2_000
CAMERAS = 6
CAMERA_ROWS = 400
STEPS = 600
LEVEL = 0.05
FAULTY = "0"
ROUNDS_WITHOUT_A_FAULT = 3

# Pixels run from 0 to 1.
FAULTS = {
    "noise": lambda x: (x + 0.15 * torch.randn_like(x)).clamp(0, 1),
    "blur": lambda x: F.avg_pool2d(x, 3, stride=1, padding=1),
    "dim": lambda x: 0.7 * x,
    "overexposed": lambda x: (1.6 * x).clamp(0, 1),
    "moved by a pixel": lambda x: x.roll(1, dims=-1),
    "upside down": lambda x: x.flip(-2),
}


def trained(images, classes):
    model = nn.Sequential(nn.Flatten(), nn.Linear(196, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for rows in torch.randint(len(images), (STEPS, 128)):
        optimizer.zero_grad()
        F.cross_entropy(model(images[rows]), classes[rows]).backward()
        optimizer.step()
    return model


def entropy(model, batch):
    return torch.distributions.Categorical(logits=model(batch[0])).entropy()


@torch.no_grad()
def confidence(model, images):
    return model(images).softmax(1).amax(1)


@torch.no_grad()
def accuracy(model, images, classes):
    return (model(images).argmax(1) == classes).float().mean().item()


def deal(classes, *, uneven):
    """Each camera's rows. If ``uneven``, it sees some classes up to three times as often."""
    free = torch.ones(len(classes))
    dealt = {}
    for camera in range(CAMERAS):
        odds = 1 + 2 * torch.rand(10) if uneven else torch.ones(10)
        rows = torch.multinomial(free * odds[classes], CAMERA_ROWS)
        free[rows] = 0
        dealt[str(camera)] = rows
    return dealt


def flagged(model, train, control, cameras, seed):
    """The cameras that each method names. All are corrected for the number of cameras."""
    groups = gradgap.measure(
        model,
        entropy,
        train=(train,),
        held_out={name: (images,) for name, images in cameras.items()},
        control=(control,),
        batch_size=512,
        layers=0,
        seed=seed,
    ).groups
    usual = confidence(model, control)
    p_values = {
        name: ttest_ind(confidence(model, images), usual, equal_var=False).pvalue
        for name, images in cameras.items()
    }
    return {
        "entropy: `verdict`": {name for name in groups if groups[name].verdict == "systematic"},
        "entropy: `worse`": {name for name in groups if groups[name].worse},
        "mean confidence": {name for name, p in p_values.items() if p * CAMERAS <= LEVEL},
    }


def trials(images, classes, seed):
    """Yield each case's name, the accuracy that its fault costs, and each method's outcome."""
    torch.manual_seed(seed)
    sizes = [TRAIN_ROWS, CONTROL_ROWS, len(images) - TRAIN_ROWS - CONTROL_ROWS]
    train, control, field = torch.randperm(len(images)).split(sizes)
    model = trained(images[train], classes[train])

    def judge(cameras):
        return flagged(model, images[train], images[control], cameras, seed)

    for name, fault in FAULTS.items():
        rows = {camera: field[own] for camera, own in deal(classes[field], uneven=False).items()}
        cameras = {camera: images[own] for camera, own in rows.items()}
        before = accuracy(model, cameras[FAULTY], classes[rows[FAULTY]])
        cameras[FAULTY] = fault(cameras[FAULTY])
        cost = before - accuracy(model, cameras[FAULTY], classes[rows[FAULTY]])
        yield name, cost, {method: found == {FAULTY} for method, found in judge(cameras).items()}

    for name, uneven in {"no fault": False, "no fault, uneven classes": True}.items():
        for _ in range(ROUNDS_WITHOUT_A_FAULT):
            dealt = deal(classes[field], uneven=uneven)
            cameras = {camera: images[field[own]] for camera, own in dealt.items()}
            yield name, 0.0, {method: bool(found) for method, found in judge(cameras).items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--data-dir", type=Path)
    options = parser.parse_args()

    pixels, labels = fashion.read_small(options.data_dir, 14)
    images = torch.from_numpy(pixels + 0.5)[:, None]
    classes = torch.from_numpy(labels)
    costs = defaultdict(list)
    outcomes = defaultdict(list)
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        for name, cost, outcome in trials(images, classes, seed):
            costs[name].append(cost)
            outcomes[name].append(outcome)

    methods = list(outcomes["no fault"][0])
    print("With a fault: that camera alone is named. Without one: any camera is named.\n")
    print(f"| case | accuracy lost, points | {' | '.join(methods)} |")
    print("|---" * (2 + len(methods)) + "|")
    for name, found in outcomes.items():
        counts = [f"{sum(each[method] for each in found)} of {len(found)}" for method in methods]
        print(f"| {name} | {100 * np.mean(costs[name]):.1f} | {' | '.join(counts)} |")


if __name__ == "__main__":
    main()
