"""The paper's 19 experiments, their stand-ins, and two checks of the sequence models.

They are plain values, and nothing here imports torch, so that listing them is quick.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gradgap._paper.experiments.setting import RecipeSetting

PRESETS = {"quick": 1, "paper": 5}
"""The name of each preset, and its default number of seeds."""


@dataclass(frozen=True)
class ModelSpec:
    """One of the paper's models. ``models.build`` makes the network."""

    name: str
    title: str
    paper: RecipeSetting
    """The setting in which the paper trains it."""
    quick_steps: int
    """Its steps under the quick preset."""
    milliseconds_per_row: float
    """A rough cost on one core, from which the time left is estimated."""
    quick_probes: int = 10
    quick_samples: int = 128


@dataclass(frozen=True)
class DataSpec:
    """One of the data sets. ``data_sets.load`` reads it by its name."""

    name: str
    title: str
    stand_in: "DataSpec | None" = None
    """The data that the quick preset uses if this one is missing."""


@dataclass(frozen=True)
class Recipe:
    """An experiment: which model is trained on which data."""

    data: DataSpec
    model: ModelSpec
    figure: int | None
    """The paper's figure that shows this experiment, or the one that it stands in for."""
    changes: Mapping[str, Any] = field(default_factory=dict)
    """The fields in which its setting differs from the model's usual one."""

    @property
    def name(self) -> str:
        suffix = "-sgd" if self._uses_sgd else ""
        return f"{self.data.name}-{self.model.name}{suffix}"

    @property
    def title(self) -> str:
        suffix = ", SGD" if self._uses_sgd else ""
        return self.model.title + suffix

    @property
    def stand_in(self) -> "Recipe | None":
        """The same experiment on the data's stand-in, if it has one."""
        if self.data.stand_in is None:
            return None
        return replace(self, data=self.data.stand_in)

    def setting(self, preset: str, changes: Mapping[str, Any]) -> RecipeSetting:
        """Return the preset's setting, with the values that ``--set`` gave."""
        setting = replace(self.model.paper, **self.changes)
        if preset == "quick":
            setting = replace(
                setting,
                steps=self.model.quick_steps,
                every=self.model.quick_steps // self.model.quick_probes,
                batch_size=32,
                samples=min(setting.samples, self.model.quick_samples),
                scored=256,
            )
        if setting.layers is None:  # a model of fixed depth ignores --set layers
            changes = {name: value for name, value in changes.items() if name != "layers"}
        return replace(setting, **changes)

    @property
    def _uses_sgd(self) -> bool:
        return self.changes.get("optimizer") == "sgd"


FC = ModelSpec(
    "fc",
    "fully connected",
    RecipeSetting(samples=1000, layers=5),
    quick_steps=200,
    milliseconds_per_row=0.15,
)
CNN = ModelSpec(
    "cnn",
    "CNN",
    RecipeSetting(samples=1000, layers=3),
    quick_steps=100,
    milliseconds_per_row=2,
)
RESNET = ModelSpec(
    "resnet",
    "ResNet-50",
    RecipeSetting(samples=256, layers=None, mode="auto"),
    quick_steps=10,
    milliseconds_per_row=80,
    quick_probes=2,
    quick_samples=32,
)
VIT = ModelSpec(
    "vit",
    "ViT",
    RecipeSetting(samples=256, layers=5),
    quick_steps=100,
    milliseconds_per_row=3,
)
LSTM = ModelSpec(
    "lstm",
    "LSTM",
    RecipeSetting(samples=256, layers=3),
    quick_steps=100,
    milliseconds_per_row=2,
)
TRANSFORMER = ModelSpec(
    "transformer",
    "Transformer",
    RecipeSetting(samples=256, layers=3),
    quick_steps=50,
    milliseconds_per_row=7,
)
SEQ_LSTM = ModelSpec(
    "lstm",
    "LSTM with attention",
    RecipeSetting(samples=64, layers=1, batch_size=32),
    quick_steps=100,
    milliseconds_per_row=3,
)
SEQ_TRANSFORMER = ModelSpec(
    "transformer",
    "Transformer",
    RecipeSetting(samples=64, layers=4, batch_size=32),
    quick_steps=50,
    milliseconds_per_row=7,
)

FASHION = DataSpec("fashion", "Fashion-MNIST × 10 colours")
ONE_HOT = DataSpec("onehot", "one-hot labels")
NICO = DataSpec("nico", "NICO++", DataSpec("fashion5x5", "Fashion-MNIST, 5 × 5"))
CELEBA = DataSpec("celeba", "CelebA", DataSpec("fashion2x2", "Fashion-MNIST, 2 × 2"))
AMAZON = DataSpec("amazon", "Amazon reviews", DataSpec("questions", "CFQ questions, 5 × 5"))
MCD1 = DataSpec("cfq-mcd1", "CFQ MCD1")
MCD2 = DataSpec("cfq-mcd2", "CFQ MCD2", DataSpec("cfq-partial2", "CFQ, partial split 2"))
MCD3 = DataSpec("cfq-mcd3", "CFQ MCD3", DataSpec("cfq-partial3", "CFQ, partial split 3"))
SCAN = DataSpec("scan-simple", "SCAN, simple split")

_SGD = {"optimizer": "sgd", "learning_rate": 0.1}

PAPER = (
    Recipe(FASHION, FC, 4, {"twin": True}),
    Recipe(NICO, CNN, 4),
    Recipe(NICO, RESNET, 4),
    Recipe(NICO, VIT, 4),
    Recipe(AMAZON, LSTM, 4),
    Recipe(AMAZON, TRANSFORMER, 4),
    Recipe(CELEBA, FC, 5),
    Recipe(CELEBA, CNN, 5),
    Recipe(CELEBA, RESNET, 5, {"batch_size": 128, "samples": 128}),
    Recipe(CELEBA, VIT, 5),
    Recipe(MCD1, SEQ_LSTM, 5),
    Recipe(MCD1, SEQ_TRANSFORMER, 5),
    Recipe(MCD2, SEQ_LSTM, 6),
    Recipe(MCD2, SEQ_TRANSFORMER, 6),
    Recipe(MCD3, SEQ_LSTM, 6),
    Recipe(MCD3, SEQ_TRANSFORMER, 6),
    Recipe(FASHION, FC, 7, _SGD),
    Recipe(FASHION, CNN, 7, _SGD),
    Recipe(ONE_HOT, FC, 8, {"twin": True}),
)

STAND_INS = tuple(recipe.stand_in for recipe in PAPER if recipe.stand_in)

CHECKS = tuple(
    Recipe(SCAN, model, None, {"steps": 10_000, "every": 100})
    for model in (SEQ_LSTM, SEQ_TRANSFORMER)
)
"""These are not in the paper. A correct sequence model solves this split almost perfectly."""

BY_NAME = {recipe.name: recipe for recipe in (*PAPER, *STAND_INS, *CHECKS)}
