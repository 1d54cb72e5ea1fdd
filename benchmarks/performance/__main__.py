"""What does gradgap cost, in time and in memory?

    python benchmarks/performance [PART ...] [--models NAME ...] [--device cuda] [--rounds 5]

Needs the benchmarks extra, and an idle machine. docs/research/performance.md has the method and the
results.
"""

import argparse
import os
import platform
import warnings

import torch

import gradgap

import members
import overhead
import peaks
import probes
import scaling
from subjects import NAMES, SMALL

PARTS = ("probes", "members", "overhead", "memory", "scaling")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default: {' '.join(PARTS)}")
    parser.add_argument("--models", nargs="+", choices=NAMES, help="by default, each part's own")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", nargs="+", type=int, default=[100, 1000, 10_000])
    args = parser.parse_args()
    if unknown := [part for part in args.parts if part not in PARTS]:
        parser.error(f"{unknown[0]} is no part. Pass any of {', '.join(PARTS)}.")
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more.")
    try:
        device = torch.zeros(1, device=args.device).device
    except (RuntimeError, AssertionError) as error:
        parser.error(f"--device {args.device} cannot be used ({error}). Pass cpu or cuda.")
    if device.type == "cuda":
        torch.cuda.set_device(device)

    warnings.simplefilter("ignore", gradgap.GradgapWarning)
    chip = torch.cuda.get_device_name() if device.type == "cuda" else platform.machine()
    print(
        f"{chip}, {torch.get_num_threads()} threads of {os.cpu_count()}, torch {torch.__version__}"
    )
    parts = args.parts or PARTS
    if "probes" in parts:
        probes.main(args.models or NAMES, device, args.rounds)
    if "members" in parts:
        members.main(args.models or (*SMALL, "CNN"), device, args.rounds)
    if "overhead" in parts:
        overhead.main(args.models or SMALL, device, args.steps)
    if "memory" in parts:
        peaks.main(args.models, device)
    if "scaling" in parts:
        scaling.main(device, args.rounds)


if __name__ == "__main__":
    main()
