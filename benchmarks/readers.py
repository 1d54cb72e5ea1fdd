"""Does a reader's memory grow with its input?

    python benchmarks/readers.py [--scale 1]

Each reader runs in a fresh process with an empty cache, on generated data and on ten times as much.
The text readers are asked for the same number of examples both times. docs/research/data.md has the
results. Needs Linux or macOS.
"""

import argparse
import gzip
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from itertools import product
from pathlib import Path

from PIL import Image

from gradgap._paper.data import amazon, nico

KEPT = 1000
MEASURE = """
import resource, sys
from pathlib import Path
from gradgap._paper.data import amazon, celeba, cfq, nico

folder = Path(sys.argv[1])
{call}
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(peak * (1 if sys.platform == "darwin" else 1024))
"""


# Each writer returns the number of bytes that a reader would hold if it loaded everything.


def write_amazon(folder, scale):
    size = 0
    for category in amazon.CATEGORIES:
        reviews = 70_000 * scale if category == "Books" else 10
        with gzip.open(folder / f"{category}_5.json.gz", "wt", compresslevel=1) as file:
            for i in range(reviews):
                text = f"Review {i} isn't long. " + "It is a good read. " * (i % 40)
                size += file.write(f'{{"overall": {1 + i % 5}.0, "reviewText": "{text}"}}\n')
    return size


def write_cfq(folder, scale):
    """As in the release, an example has about 19 kB, mostly in fields that are not used."""
    count = 1600 * scale
    rule = {"ruleId": {"stringValue": "RULE=" + "x" * 60, "type": "GRAMMAR_RULE"}}
    example = {
        "questionPatternModEntities": "Did M0's writer marry M1",
        "sparqlPatternModEntities": "SELECT count(*) WHERE {\n?x0 ns:film.writer.film M0\n}",
        "ruleTree": {"subTree": [rule] * 110},
    }
    text = json.dumps(example, indent=3)
    with (folder / "dataset.json").open("w") as file:
        size = file.write(f"[{text}")
        for _ in range(count - 1):
            size += file.write(f",{text}")
        size += file.write("]")
    split = {"trainIdxs": list(range(KEPT)), "testIdxs": [count - 1]}
    (folder / "mcd1.json").write_text(json.dumps(split))
    with tarfile.open(folder / "cfq1.1.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(folder / "dataset.json", "cfq/dataset.json")
        archive.add(folder / "mcd1.json", "cfq/splits/mcd1.json")
    (folder / "dataset.json").unlink()
    return size


def write_images(paths):
    buffer = io.BytesIO()
    Image.new("RGB", (64, 64), "teal").save(buffer, "JPEG")
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(buffer.getvalue())
    return len(paths) * 64 * 64 * 3


def write_nico(folder, scale):
    places = product(nico.BACKGROUNDS, ["cat", "owl", "corn", "bus", "hat"], range(80 * scale))
    return write_images([folder / "NICO_DG" / b / name / f"{i}.jpg" for b, name, i in places])


def write_celeba(folder, scale):
    names = [f"{i:06}.jpg" for i in range(2000 * scale)]
    rows = "".join(f"{name},1,-1\n" for name in names)
    (folder / "list_attr_celeba.csv").write_text(f"image_id,Blond_Hair,Male\n{rows}")
    return write_images([folder / "img_align_celeba" / name for name in names])


READERS = {
    "Amazon": (write_amazon, f"amazon.read(folder, {KEPT})"),
    "CFQ archive": (write_cfq, "cfq.read(folder, 'mcd1')"),
    "NICO++": (write_nico, "nico.read(folder)"),
    "CelebA": (write_celeba, "celeba.read(folder)"),
}


def measure(write, call, scale):
    """Return the input's size, and the peak memory of the process that reads it, in bytes."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
        size = write(Path(folder), scale)
        result = subprocess.run(
            [sys.executable, "-c", MEASURE.format(call=call), folder],
            env=os.environ | {"GRADGAP_CACHE": cache, "GRADGAP_OFFLINE": "1"},
            capture_output=True,
            text=True,
        )
    if result.returncode:
        sys.exit(result.stderr)
    return size, int(result.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=int, default=1, help="multiplies both input sizes")
    args = parser.parse_args()
    print("| reader | decoded input, MB | peak memory, MB | ratio |")
    print("|---|---|---|---|")
    for name, (write, call) in READERS.items():
        small, small_peak = measure(write, call, args.scale)
        large, large_peak = measure(write, call, 10 * args.scale)
        print(
            f"| {name} | {small / 1e6:.0f} → {large / 1e6:.0f} "
            f"| {small_peak / 1e6:.0f} → {large_peak / 1e6:.0f} "
            f"| {large_peak / small_peak:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
