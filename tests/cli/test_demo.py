"""``gradgap demo``."""

from pathlib import Path

import gradgap
from gradgap._cli.demo import run_demo


def test_the_fault_is_found_and_repaired_and_the_sound_model_has_none(command):
    demo = run_demo(Path("here"), seed=0)
    assert demo.failing.slices[0].description == "camera = cam2 and hour >= 12"
    assert demo.after > demo.before + 0.05
    assert (demo.sound.finding, demo.sound.slices, demo.sound.best) == ("no_worse", (), None)
    assert f"from {demo.before:.1%} to {demo.after:.1%}" in " ".join(str(demo).split())
    assert [gradgap.load(run["folder"]) for run in demo.to_dict()["runs"]] == [
        demo.failing,
        demo.sound,
    ]
    assert "data:image/png" in Path("here/report.html").read_text("utf-8")
    assert [command("show", f"here/{n}", "--max-drop", "5%")[0] for n in ("failing", "sound")] == [
        1,
        0,
    ]
    assert command("demo", "--out", "here")[0] == 2
