"""Summarises the seeds of the study of primitive substitution, as a table and as a figure."""

from collections.abc import Sequence
from statistics import fmean, median

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gradgap._paper.experiments import drawing
from gradgap._paper.studies.study import Findings, Numbers, gather, pluck, spread
from gradgap._results.structure import LIMIT

_LABELS = {
    "standard": "standard",
    "substitution": "primitive substitution",
    "discrete": "primitive substitution, made discrete",
}
_STYLES = {
    "standard": (drawing.RED, "s"),
    "substitution": (drawing.GREY, "^"),
    "discrete": (drawing.BLUE, "o"),
}


def findings(seeds: Sequence[Numbers]) -> Findings:
    """Compare the models' exact match, and name the layers that break the requirement."""
    table = [("model", "control", "jump", "median", "lowest", "meets the check")]
    remarks = []
    numbers = {}
    for model, results in _results_per_model(seeds).items():
        held_out = pluck(results, "held_out")
        control = pluck(results, "control")
        n_meeting = sum(pluck(results, "meets"))
        row = (
            _LABELS[model],
            spread(control, ".1%"),
            spread(held_out, ".1%"),
            f"{median(held_out):.1%}",
            f"{min(held_out):.1%}",
            f"{n_meeting} of {len(results)}",
        )
        table.append(row)
        numbers[model] = {
            "control": fmean(control),
            "held_out": fmean(held_out),
            "median": median(held_out),
            "meeting": n_meeting,
        }
        breaking = _list_breaking_layers(results)
        if breaking:
            remarks.append(
                f"Layers of the {model} model that break the requirement in some seed, with their "
                f"median ratios: {breaking}."
            )

    distances = pluck(seeds, "roles")
    means = {key: fmean(pluck(distances, key)) for key in distances[0]}
    remarks.append(
        f"The role code of jump lies {means['jump_to_verbs']:.2f} from those of the other verbs, "
        f"which lie {means['among_verbs']:.2f} apart. In training, noise moves a code by about "
        f"{means['noise']:.1f}."
    )
    merged = [seed["merged"] for seed in seeds if "merged" in seed]
    if merged:
        remarks.append(_describe_merged_roles(merged))
    return Findings(table, remarks, numbers | {"roles": means})


def _list_breaking_layers(results: Sequence[Numbers]) -> str:
    breaking = set(gather(results, "breaking"))
    return ", ".join(
        f"{layer} ({median(ratios):,.1f})"
        for layer, ratios in _ratios_per_layer(results).items()
        if layer in breaking
    )


def _describe_merged_roles(merged: Sequence[Numbers]) -> str:
    n_words = sum(len(words) for words in merged[0]["words"])
    role_counts = sorted({len(each["words"]) for each in merged})
    return (
        f"Made discrete, the {n_words} words share {' or '.join(map(str, role_counts))} roles, "
        f"and {spread(pluck(merged, 'repeated'), '.1%')} of the held-out commands "
        "have exactly the roles of some training command."
    )


def _results_per_model(seeds: Sequence[Numbers]) -> dict[str, list[Numbers]]:
    """Return each model's results in the seeds that have it. A file may lack the discrete one."""
    per_model = {}
    for model in _LABELS:
        results = [seed[model] for seed in seeds if model in seed]
        if results:
            per_model[model] = results
    return per_model


def _ratios_per_layer(results: Sequence[Numbers]) -> dict[str, list[float]]:
    """Return each seed's ratio for the innermost modules, which hold the parameters."""
    modules = results[0]["ratios"]
    parents = {name.rpartition(".")[0] for name in modules}
    per_layer = {}
    for name in modules:
        # ``float`` also reads "inf", which is how JSON holds infinity.
        ratios = [float(result["ratios"][name]) for result in results if result["ratios"][name]]
        if ratios and name not in parents:
            per_layer[name] = ratios
    return per_layer


def draw(seeds: Sequence[Numbers]) -> Figure:
    """Plot the models' exact match, and the structure check's ratio for each of their layers."""
    per_model = _results_per_model(seeds)
    figure = Figure(figsize=(9.5, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[2, 3])
    _draw_exact_match(left, per_model)
    _draw_ratios(right, per_model)
    drawing.style(left)
    drawing.style(right)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def _draw_exact_match(axes: Axes, per_model: dict[str, list[Numbers]]) -> None:
    for index, (model, results) in enumerate(per_model.items()):
        colour, marker = _STYLES[model]
        # Around each tick, every model has a narrow band in which its seeds stand side by side.
        band_start = 0.29 * index - 0.41
        offsets = [band_start + 0.24 * (n + 0.5) / len(results) for n in range(len(results))]
        x = offsets + [1 + offset for offset in offsets]
        y = [100 * share for share in pluck(results, "control") + pluck(results, "held_out")]
        axes.plot(x, y, marker, color=colour, markersize=5, label=_LABELS[model])
    axes.set_xticks([0, 1], ["control", "with jump"])
    axes.set(ylabel="exact match, %", xlim=(-0.5, 1.5), ylim=(-4, 104))
    axes.set_title("SCAN's jump split: a mark per seed", fontsize=10)


def _draw_ratios(axes: Axes, per_model: dict[str, list[Numbers]]) -> None:
    y_of_layer: dict[tuple[bool, str], int] = {}
    for model, results in per_model.items():
        colour, marker = _STYLES[model]
        for layer, ratios in _ratios_per_layer(results).items():
            # Both forms of substitution have the same layers, and so share their lines.
            y = y_of_layer.setdefault((model == "standard", layer), len(y_of_layer))
            axes.plot(ratios, [y] * len(ratios), marker, color=colour, markersize=5, alpha=0.7)
    axes.axvline(LIMIT, color="#555555", linestyle=":", label=f"seen up to {LIMIT}")
    axes.set_yticks(range(len(y_of_layer)), [layer for _, layer in y_of_layer])
    axes.set(xscale="log", xlabel="distance to the training inputs: held-out over control")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.invert_yaxis()
    axes.set_title("check_structure, on each layer", fontsize=10)
