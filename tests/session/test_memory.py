"""A probe refuses what would not fit in the host's memory."""

import pytest

import gradgap
from gradgap._session import memory

import samples

MIB = 2**20


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Lays out the files of control groups, and clears what a launcher may have set."""
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    for name in (*memory._LOCAL_SIZES, "LOCAL_RANK", "MASTER_ADDR"):
        monkeypatch.delenv(name, raising=False)

    def lay_out(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return lay_out


def assert_most(size):
    memory.require_room(size, "Copies", "wait")
    with pytest.raises(gradgap.GradgapError, match="over half"):
        memory.require_room(size + 1, "Copies", "wait")


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {"memory.max": 8 * MIB}),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": 8 * MIB}),
        ("5:cpu:/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": 8 * MIB}),
        (
            "4:memory:/job\n0::/",
            {"memory/job/memory.limit_in_bytes": 8 * MIB, "memory/memory.limit_in_bytes": 2**63},
        ),
    ],
    ids=["v2 container", "v2 parent", "v1 container", "v1 job"],
)
def test_the_limit_of_a_control_group_counts(own, files, machine):
    machine(own, files)
    assert_most(4 * MIB)


@pytest.mark.parametrize(
    "variables",
    [
        {"LOCAL_WORLD_SIZE": "4", "LOCAL_RANK": "0"},
        {"MASTER_ADDR": "127.0.0.1", "LOCAL_RANK": "0"},
        {"MASTER_ADDR": "node0", "LOCAL_RANK": "3"},
        {"SLURM_STEP_TASKS_PER_NODE": "4(x2)"},
    ],
    ids=["torchrun", "Lightning on one machine", "Lightning on several", "Slurm"],
)
def test_the_ranks_on_a_machine_share_its_memory(variables, machine, monkeypatch):
    machine("0::/", {"memory.max": 8 * MIB})
    monkeypatch.setattr(memory, "world_size", lambda: 8 if "node0" in variables.values() else 4)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert_most(MIB)


def test_a_probe_is_refused_in_a_container_that_is_too_small(machine):
    machine("0::/", {"memory.max": 100})
    with pytest.raises(gradgap.GradgapError, match="container"):
        gradgap.measure(samples.network(), samples.loss_fn, **samples.data_sets())
