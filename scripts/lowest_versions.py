"""Runs the core tests with the lowest versions that pyproject.toml declares.

    python scripts/lowest_versions.py FOLDER [pytest's arguments]

The first call makes an environment in FOLDER. That takes about 8 GB on Linux, where PyPI's PyTorch
is a CUDA build. Later calls install only what has changed. Run it with Python 3.11.
"""

import argparse
import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The transformers extra needs a later transformers than the paper extra, so it comes last.
EXTRAS = ("paper", "dask", "lightning", "tensorboard", "transformers")
TEST_TOOLS = ("pytest", "pytest-xdist", "hypothesis", "peft", "datasets", "ipykernel")
CORE_TESTS = (
    "tests/datasets",
    "tests/isolation",
    "tests/session",
    "tests/distributed",
    "tests/probe",
    "tests/monitor",
    "tests/runs",
    "tests/stats",
    "tests/check/readers/tables",
    "tests/cli/test_cli.py",
    "tests/test_theory.py",
    "--ignore=tests/isolation/test_libraries.py",  # of libraries that gradgap does not declare
)


def lowest_versions() -> list[str]:
    """Each ``name>=version`` of the package, its extras and the test tools as ``name==version``."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    required = [*project["dependencies"]]
    for extra in EXTRAS:
        required += extras[extra]
    required += [tool for tool in extras["test"] if tool.split(">=")[0] in TEST_TOOLS]
    versions = dict(requirement.split(">=") for requirement in required)
    return [f"{name}=={version}" for name, version in versions.items()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the environment; made if it is missing")
    parser.add_argument("tests", nargs=argparse.REMAINDER, help="default: the core tests")
    arguments = parser.parse_args()

    folder = arguments.folder.resolve()
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True)
    install = [python, "-m", "pip", "install", "--quiet", "--editable", ROOT, *lowest_versions()]
    # Old releases use what today's releases of their own dependencies have deprecated.
    test = [python, "-m", "pytest", "-W", "ignore::DeprecationWarning"]
    test += arguments.tests or CORE_TESTS
    return subprocess.call(install) or subprocess.call(test, cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
