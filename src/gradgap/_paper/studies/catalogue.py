"""The list of all studies. It imports none of them, nor torch, so that listing them is quick."""

from dataclasses import dataclass
from importlib import import_module

from gradgap._paper.studies.study import Study


@dataclass(frozen=True)
class Entry:
    """A study's name and title, and where its ``Study`` is defined."""

    name: str
    title: str
    module: str
    """The module that defines it. A name that begins with a dot is relative to this package."""
    attribute: str = "STUDY"

    def study(self) -> Study:
        """Import the study."""
        study: Study = getattr(import_module(self.module, __package__), self.attribute)
        return study


STUDIES = {
    entry.name: entry
    for entry in [
        Entry("diagnose-finding", "New or hard: as a real retraining finds?", ".diagnosis.finding"),
        Entry("diagnose-nothing", "Does diagnose raise false alarms?", ".diagnosis.nothing"),
        Entry("diagnose-slices", "Is a planted slice found, and named?", ".diagnosis.slices"),
        Entry("diagnose-influence", "Does influence foretell retraining?", ".diagnosis.influence"),
        Entry("diagnose-labels", "Are wrong training labels found?", ".diagnosis.labels"),
        Entry("diagnose-shortcut", "Do the weights undo a shortcut?", ".diagnosis.shortcut"),
        Entry("diagnose-remedies", "Do remedies rank as after retraining?", ".diagnosis.remedies"),
        Entry("where-sources", "Do sources with shuffled labels rank last?", ".where.sources"),
        Entry("where-layers", "Do the layers of a shifted branch lead?", ".where.layers"),
        Entry("where-groups", "Are only the shifted groups flagged?", ".where.groups"),
        Entry("where-cogs", "Does the cosine rank COGS's cases by accuracy?", ".where.cogs"),
        Entry(
            "structure-onehot",
            "A branch per factor, on one-hot labels",
            ".structure.branches",
            "ONE_HOT",
        ),
        Entry(
            "structure-fashion",
            "A branch per factor, on Fashion-MNIST",
            ".structure.branches",
            "FASHION",
        ),
        Entry(
            "structure-scan",
            "Primitive substitution, on SCAN's jump split",
            ".structure.substitution",
        ),
        Entry("mixer-shirts", "Mixer, where colour gives the label away", ".mixing", "SHIRTS"),
        Entry("mixer-adult", "Mixer, on Adult's groups by sex and income", ".mixing", "ADULT"),
        Entry("mixer-swapped", "Mixer, on sources with swapped labels", ".mixing", "SWAPPED"),
        Entry("predict", "Does the early cosine predict the drop in accuracy?", ".prediction"),
        Entry("bias-min-norm", "Does descent pick the best exact fit?", ".bias.min_norm"),
        Entry("bias-max-margin", "How fast does descent turn to max margin?", ".bias.max_margin"),
        Entry("bias-bounds", "Do four bounds lie above the true gap?", ".bias.bounds"),
        Entry("bias-blind-spot", "Does the blind spot name what will fail?", ".bias.blind_spot"),
    ]
}
