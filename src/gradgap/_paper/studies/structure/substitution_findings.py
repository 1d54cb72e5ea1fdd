"""What the seeds of the study of primitive substitution show."""

from collections.abc import Sequence
from statistics import fmean, median

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gradgap._paper.experiments import drawing
from gradgap._paper.studies.structure import SEEN_UP_TO
from gradgap._paper.studies.study import Findings, Numbers, spread

_MODELS = {
    "standard": ("standard", drawing.RED, "s"),
    "substitution": ("primitive substitution", drawing.GREY, "^"),
    "discrete": ("primitive substitution, made discrete", drawing.BLUE, "o"),
}


def findings(seeds: Sequence[Numbers]) -> Findings:
    table = [("model", "control", "jump", "median", "lowest", "meets the check")]
    remarks, numbers = [], {}
    for name, runs in _runs(seeds).items():
        label = _MODELS[name][0]
        scores, controls = [run["held_out"] for run in runs], [run["control"] for run in runs]
        meeting = sum(run["meets"] for run in runs)
        spreads = spread(controls, ".1%"), spread(scores, ".1%")
        middle, lowest = f"{median(scores):.1%}", f"{min(scores):.1%}"
        table.append((label, *spreads, middle, lowest, f"{meeting} of {len(runs)}"))
        broken = {layer for run in runs for layer in run["breaking"]}
        ratios = {layer: median(each) for layer, each in _ratios(runs).items() if layer in broken}
        if ratios:
            named = ", ".join(f"{layer} ({ratio:,.1f})" for layer, ratio in ratios.items())
            remarks.append(
                f"Layers of the {name} model that break the requirement in some seed, with their "
                f"median ratios: {named}."
            )
        numbers[name] = {
            "control": fmean(controls),
            "held_out": fmean(scores),
            "median": median(scores),
            "meeting": meeting,
        }
    roles = {key: fmean(seed["roles"][key] for seed in seeds) for key in seeds[0]["roles"]}
    remarks.append(
        f"The role code of jump lies {roles['jump_to_verbs']:.2f} from those of the other verbs, "
        f"which lie {roles['among_verbs']:.2f} apart. In training, noise moves a code by about "
        f"{roles['noise']:.1f}."
    )
    if merged := [seed["merged"] for seed in seeds if "merged" in seed]:
        counts = " or ".join(map(str, sorted({len(each["words"]) for each in merged})))
        remarks.append(
            f"Made discrete, the {sum(map(len, merged[0]['words']))} words share {counts} roles, "
            f"and {spread([each['repeated'] for each in merged], '.1%')} of the held-out commands "
            "have exactly the roles of some training command."
        )
    return Findings(table, remarks, numbers | {"roles": roles})


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure = Figure(figsize=(9.5, 4.4), layout="constrained")
    scores, layers = figure.subplots(1, 2, width_ratios=[2, 3])
    _scores(scores, seeds)
    _layers(layers, seeds)
    for axes in (scores, layers):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#EEEEEE")
        axes.set_axisbelow(True)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def _runs(seeds: Sequence[Numbers]) -> dict[str, list[Numbers]]:
    """Per model. A stored seed may lack the discrete one."""
    return {
        name: runs for name in _MODELS if (runs := [seed[name] for seed in seeds if name in seed])
    }


def _ratios(runs: Sequence[Numbers]) -> dict[str, list[float]]:
    """Of the innermost modules, which hold the parameters. JSON holds infinity as a word."""
    names = runs[0]["ratios"]
    parents = {name.rpartition(".")[0] for name in names}
    return {
        name: found
        for name in names
        if name not in parents
        and (found := [float(run["ratios"][name]) for run in runs if run["ratios"][name]])
    }


def _scores(axes: Axes, seeds: Sequence[Numbers]) -> None:
    for side, (name, runs) in enumerate(_runs(seeds).items()):
        label, colour, marker = _MODELS[name]
        offsets = [0.29 * side - 0.41 + 0.24 * (n + 0.5) / len(runs) for n in range(len(runs))]
        x = [place + offset for place in range(2) for offset in offsets]
        y = [100 * run[key] for key in ("control", "held_out") for run in runs]
        axes.plot(x, y, marker, color=colour, markersize=5, label=label)
    axes.set_xticks([0, 1], ["control", "with jump"])
    axes.set(ylabel="exact match, %", xlim=(-0.5, 1.5), ylim=(-4, 104))
    axes.set_title("SCAN's jump split: a mark per seed", fontsize=10)


def _layers(axes: Axes, seeds: Sequence[Numbers]) -> None:
    lines: dict[tuple[bool, str], int] = {}
    for name, runs in _runs(seeds).items():
        _, colour, marker = _MODELS[name]
        for layer, ratios in _ratios(runs).items():
            # Both forms of substitution have the same layers, and so share their lines.
            line = lines.setdefault((name == "standard", layer), len(lines))
            axes.plot(ratios, [line] * len(ratios), marker, color=colour, markersize=5, alpha=0.7)
    axes.axvline(SEEN_UP_TO, color="#555555", linestyle=":", label=f"seen up to {SEEN_UP_TO}")
    axes.set_yticks(range(len(lines)), [layer for _, layer in lines])
    axes.set(xscale="log", xlabel="distance to the training inputs: held-out over control")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.invert_yaxis()
    axes.set_title("check_structure, on each layer", fontsize=10)
