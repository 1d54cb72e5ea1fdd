"""What the seeds of the study of primitive substitution show."""

from collections.abc import Sequence
from statistics import fmean, median

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gradgap._experiments import drawing
from gradgap._experiments.studies.structure import SEEN_UP_TO
from gradgap._experiments.studies.study import Findings, Numbers, spread

_MODELS = {
    "standard": ("standard", drawing.RED, "s"),
    "substitution": ("primitive substitution", drawing.BLUE, "o"),
}


def findings(seeds: Sequence[Numbers]) -> Findings:
    table = [("model", "control", "jump", "median", "lowest", "meets the check")]
    remarks, numbers = [], {}
    for name, (label, _, _) in _MODELS.items():
        runs = [seed[name] for seed in seeds]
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
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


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
    for side, (name, (label, colour, marker)) in enumerate(_MODELS.items()):
        offsets = [0.4 * side - 0.35 + 0.3 * (n + 0.5) / len(seeds) for n in range(len(seeds))]
        x = [place + offset for place in range(2) for offset in offsets]
        y = [100 * seed[name][key] for key in ("control", "held_out") for seed in seeds]
        axes.plot(x, y, marker, color=colour, markersize=5, label=label)
    axes.set_xticks([0, 1], ["control", "with jump"])
    axes.set(ylabel="exact match, %", xlim=(-0.5, 1.5), ylim=(-4, 104))
    axes.set_title("SCAN's jump split: a mark per seed", fontsize=10)


def _layers(axes: Axes, seeds: Sequence[Numbers]) -> None:
    labels: list[str] = []
    for name, (_, colour, marker) in _MODELS.items():
        for layer, ratios in _ratios([seed[name] for seed in seeds]).items():
            place = [len(labels)] * len(ratios)
            axes.plot(ratios, place, marker, color=colour, markersize=5, alpha=0.7)
            labels.append(layer)
    axes.axvline(SEEN_UP_TO, color="#555555", linestyle=":", label=f"seen up to {SEEN_UP_TO}")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xscale="log", xlabel="distance to the training inputs: held-out over control")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.invert_yaxis()
    axes.set_title("check_structure, on each layer", fontsize=10)
