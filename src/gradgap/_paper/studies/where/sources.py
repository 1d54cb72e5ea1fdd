"""Do sources with shuffled labels rank last? A model trains on ten sources, two of them so."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter

import torch
from matplotlib.figure import Figure

from gradgap._paper.experiments import drawing
from gradgap._paper.studies.study import (
    Findings,
    Numbers,
    OnProgress,
    Study,
    gather,
    mean_of_defined,
    pluck,
    rounded,
    spread,
)
from gradgap._paper.studies.training import Labelled, accuracy, concatenate
from gradgap._paper.studies.where import images

_SOURCES = 10
_SHUFFLED = 2
_HELD_OUT_ROWS = 2000


@dataclass(frozen=True)
class Setting:
    """The options of this study. ``every`` and ``samples`` are the ``Monitor``'s."""

    steps: int = 600
    every: int = 100
    samples: int = field(default=256, metadata={"least": 8})
    rows: int = field(default=2000, metadata={"least": 8, "most": 6000})
    """The number of rows in each source."""
    width: int = 64


def run(setting: Setting, seed: int, data: Labelled, _on_progress: OnProgress) -> Numbers:
    held_out, *parts = images.disjoint_samples(data, [_HELD_OUT_ROWS] + [setting.rows] * _SOURCES)
    sources = {f"source {number}": part for number, part in enumerate(parts)}
    shuffled = [f"source {number}" for number in torch.randperm(_SOURCES)[:_SHUFFLED].tolist()]
    for name in shuffled:
        inputs, labels = sources[name]
        sources[name] = Labelled(inputs, labels[torch.randperm(len(labels))])

    model = images.perceptron(setting.width)
    result = images.fit(
        model,
        concatenate(sources.values()),
        setting.steps,
        train=sources,
        held_out=held_out,
        samples=setting.samples,
        every=setting.every,
        seed=seed,
    )

    ranked = [
        {
            "name": name,
            "shuffled": name in shuffled,
            "cosine": rounded(source.cosine.value),
            "interval": [rounded(source.cosine.low), rounded(source.cosine.high)],
            "effect": source.effect,
            "loss": rounded(source.loss),
        }
        for name, source in result.sources.items()
    ]
    probes = []
    for probe in result.probes:
        lowest = list(probe.sources)[-_SHUFFLED:]
        probes.append({"step": probe.step, "last": set(lowest) == set(shuffled)})
    return {"accuracy": rounded(accuracy(model, held_out)), "ranked": ranked, "probes": probes}


def findings(seeds: Sequence[Numbers]) -> Findings:
    rankings = pluck(seeds, "ranked")
    table = [
        ("sources", "places", "cosine", "helps", "unclear", "harms", "loss"),
        ("clean", *_table_cells(rankings, shuffled=False)),
        ("shuffled", *_table_cells(rankings, shuffled=True)),
    ]
    rankings_by_loss = [sorted(ranking, key=itemgetter("loss")) for ranking in rankings]
    probes = gather(seeds, "probes")
    numbers = {
        "last_by_cosine": sum(map(_shuffled_are_last, rankings)),
        "last_by_loss": sum(map(_shuffled_are_last, rankings_by_loss)),
        "last_in_probes": sum(pluck(probes, "last")),
        "probes": len(probes),
    }
    remarks = [
        f"The shuffled sources rank last in {numbers['last_by_cosine']} of {len(seeds)} runs, and "
        f"in {numbers['last_in_probes']} of {len(probes)} single probes.",
        f"By each source's own final loss, they are last in {numbers['last_by_loss']} of "
        f"{len(seeds)} runs.",
        f"Held-out accuracy is {spread(pluck(seeds, 'accuracy'), '.1%')}.",
    ]
    return Findings(table, remarks, numbers)


def _table_cells(rankings: Sequence[Sequence[Numbers]], *, shuffled: bool) -> list[str]:
    """Summarise the shuffled sources, or the clean ones, over all seeds."""
    places, effects, cosines, losses = [], [], [], []
    for ranking in rankings:
        sources = [source for source in ranking if source["shuffled"] == shuffled]
        places += [ranking.index(source) + 1 for source in sources]
        effects += pluck(sources, "effect")
        cosines.append(mean_of_defined(pluck(sources, "cosine")))
        losses.append(mean_of_defined(pluck(sources, "loss")))
    counts = [str(effects.count(effect)) for effect in ("helps", "unclear", "harms")]
    return [f"{min(places)} to {max(places)}", spread(cosines), *counts, spread(losses)]


def _shuffled_are_last(ranking: Sequence[Numbers]) -> bool:
    return all(pluck(ranking[-_SHUFFLED:], "shuffled"))


def draw(seeds: Sequence[Numbers]) -> Figure:
    styles = {True: (drawing.RED, "X", "shuffled labels"), False: (drawing.BLUE, "o", "clean")}
    figure, [axes] = drawing.panels(1)
    axes.axhline(0, color="#BBBBBB", linewidth=0.8)
    for number, seed in enumerate(seeds):
        offset = 0.6 * ((number + 0.5) / len(seeds) - 0.5)  # puts the seeds side by side
        for place, source in enumerate(seed["ranked"], start=1):
            x = place + offset
            colour, marker, label = styles[source["shuffled"]]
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
