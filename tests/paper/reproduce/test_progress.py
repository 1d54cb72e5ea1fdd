from gradgap._paper.reproduce.progress import ProgressDisplay


def test_the_time_left_weighs_each_run_by_its_cost(capsys):
    now = 0
    with ProgressDisplay({"short": 1, "long": 8, "doomed": 11}, clock=lambda: now) as display:
        display.advance("short", 0)
        now = 10
        display.finish("short")
        display.fail("doomed", "No room.")
        display.advance("long", 0)
        now = 50
        display.advance("long", 0.5)
    assert capsys.readouterr().err.splitlines() == [
        "short is done, in 0:00:10. 1 of 3 runs, about 0:03:10 left.",
        "doomed failed: No room. 2 of 3 runs, about 0:01:20 left.",
        "long: 50%, about 0:00:40 left. 2 of 3 runs, about 0:00:40 left.",
    ]
