"""Ten sources, of which two have shuffled labels. Do those two rank last?"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from matplotlib.figure import Figure

from gradgap._paper.experiments import drawing
from gradgap._paper.studies.study import Findings, Numbers, Report, Study, rounded, spread
from gradgap._paper.studies.where import common, images

_SOURCES, _SHUFFLED, _HELD_OUT = 10, 2, 2000


@dataclass(frozen=True)
class Setting:
    steps: int = 600
    every: int = 100
    samples: int = field(default=256, metadata={"least": 8})
    rows: int = field(default=2000, metadata={"least": 8, "most": 6000})
    """Per source."""
    width: int = 64


def run(setting: Setting, seed: int, data: images.Images, report: Report) -> Numbers:
    held_out, *dealt = images.deal(data, [_HELD_OUT, *[setting.rows] * _SOURCES])
    sources = {f"source {number}": rows for number, rows in enumerate(dealt)}
    shuffled = [f"source {number}" for number in torch.randperm(_SOURCES)[:_SHUFFLED].tolist()]
    for name in shuffled:
        pixels, classes = sources[name]
        sources[name] = pixels, classes[torch.randperm(len(classes))]
    pixels, classes = map(torch.cat, zip(*sources.values(), strict=True))
    model = images.perceptron(setting.width)
    options = {"samples": setting.samples, "every": setting.every, "seed": seed}
    found = images.watched(
        model, (pixels, classes), setting.steps, train=sources, held_out=held_out, **options
    )
    return {
        "accuracy": rounded(images.accuracy(model, held_out)),
        "ranked": [
            {
                "name": name,
                "shuffled": name in shuffled,
                "cosine": rounded(source.cosine.value),
                "interval": [rounded(source.cosine.low), rounded(source.cosine.high)],
                "effect": source.effect,
                "loss": rounded(source.loss),
            }
            for name, source in found.sources.items()
        ],
        "probes": [
            {"step": probe.step, "last": set(list(probe.sources)[-_SHUFFLED:]) == set(shuffled)}
            for probe in found.probes
        ],
    }


def findings(seeds: Sequence[Numbers]) -> Findings:
    table = [("sources", "places", "cosine", "helps", "unclear", "harms", "loss")]
    for shuffled, kind in [(False, "clean"), (True, "shuffled")]:
        per_seed = [[s for s in seed["ranked"] if s["shuffled"] == shuffled] for seed in seeds]
        places = [
            place
            for seed in seeds
            for place, source in enumerate(seed["ranked"], start=1)
            if source["shuffled"] == shuffled
        ]
        effects = [source["effect"] for sources in per_seed for source in sources]
        cosine, loss = (
            common.known_spread(common.known_mean(s[key] for s in sources) for sources in per_seed)
            for key in ("cosine", "loss")
        )
        helps, unclear, harms = (str(effects.count(e)) for e in ("helps", "unclear", "harms"))
        table.append((kind, f"{min(places)} to {max(places)}", cosine, helps, unclear, harms, loss))

    probes = [probe["last"] for seed in seeds for probe in seed["probes"]]
    by_loss = (sorted(seed["ranked"], key=lambda source: source["loss"]) for seed in seeds)
    numbers = {
        "last_by_cosine": sum(_last(seed["ranked"]) for seed in seeds),
        "last_by_loss": sum(map(_last, by_loss)),
        "last_in_probes": sum(probes),
        "probes": len(probes),
    }
    remarks = [
        f"The shuffled sources rank last in {numbers['last_by_cosine']} of {len(seeds)} runs, and "
        f"in {sum(probes)} of {len(probes)} single probes.",
        f"By each source's own final loss, they are last in {numbers['last_by_loss']} of "
        f"{len(seeds)} runs.",
        f"Held-out accuracy is {spread([seed['accuracy'] for seed in seeds], '.1%')}.",
    ]
    return Findings(table, remarks, numbers)


def _last(ranked: Sequence[Numbers]) -> bool:
    return all(source["shuffled"] for source in ranked[-_SHUFFLED:])


def draw(seeds: Sequence[Numbers]) -> Figure:
    figure, [axes] = drawing.panels(1)
    axes.axhline(0, color="#BBBBBB", linewidth=0.8)
    for number, seed in enumerate(seeds):
        for place, source in enumerate(seed["ranked"], start=1):
            x = place + 0.6 * ((number + 0.5) / len(seeds) - 0.5)
            colour, marker, label = (
                (common.PLANTED, "X", "shuffled labels")
                if source["shuffled"]
                else (common.OTHER, "o", "clean")
            )
            axes.plot([x, x], source["interval"], color=colour, linewidth=1)
            axes.plot([x], [source["cosine"]], marker, color=colour, markersize=5, label=label)
    axes.set(
        title="Ten sources: a mark per seed, with its 95% interval",
        xlabel="place in the run's ranking",
        ylabel="cosine with the held-out gradient",
        xticks=range(1, _SOURCES + 1),
    )
    drawing.legend(figure)
    return figure


STUDY = Study(
    settings={"quick": Setting(steps=100, every=25, samples=128), "paper": Setting()},
    load=images.load,
    run=run,
    findings=findings,
    draw=draw,
)
