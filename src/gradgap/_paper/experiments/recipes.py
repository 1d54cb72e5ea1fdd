"""The experiments, as plain values. Nothing here imports torch, so listing them is quick."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gradgap._paper.experiments.setting import RecipeSetting

PRESETS = {"quick": 1, "paper": 5}
"""Each preset, with its number of seeds."""


@dataclass(frozen=True)
class ModelSpec:
    name: str
    title: str
    paper: RecipeSetting
    quick_steps: int
    cost: float
    """Roughly, the milliseconds per row on one core. It weighs runs in the time left."""


@dataclass(frozen=True)
class DataSpec:
    name: str
    title: str
    stand_in: "DataSpec | None" = None
    """What the quick preset runs on where this data is missing."""


@dataclass(frozen=True)
class Recipe:
    data: DataSpec
    model: ModelSpec
    figure: int | None
    """The paper's figure that shows this experiment, or the one that it stands in for."""
    changes: Mapping[str, Any] = field(default_factory=dict)
    """Where the setting differs from the model's usual one."""

    @property
    def name(self) -> str:
        return f"{self.data.name}-{self.model.name}{'-sgd' * self._uses_sgd}"

    @property
    def title(self) -> str:
        return f"{self.model.title}{', SGD' * self._uses_sgd}"

    @property
    def stand_in(self) -> "Recipe | None":
        return replace(self, data=self.data.stand_in) if self.data.stand_in else None

    def setting(self, preset: str, changes: Mapping[str, Any]) -> RecipeSetting:
        setting = replace(self.model.paper, **self.changes)
        if preset == "quick":
            setting = replace(
                setting,
                steps=self.model.quick_steps,
                every=self.model.quick_steps // (2 if self.model is RESNET else 10),
                batch_size=32,
                samples=min(setting.samples, 32 if self.model is RESNET else 128),
                scored=256,
            )
        if setting.layers is None:
            changes = {name: value for name, value in changes.items() if name != "layers"}
        return replace(setting, **changes)

    @property
    def _uses_sgd(self) -> bool:
        return self.changes.get("optimizer") == "sgd"


FC = ModelSpec("fc", "fully connected", RecipeSetting(samples=1000, layers=5), 200, 0.15)
CNN = ModelSpec("cnn", "CNN", RecipeSetting(samples=1000, layers=3), 100, 2)
RESNET = ModelSpec(
    "resnet", "ResNet-50", RecipeSetting(samples=256, layers=None, mode="auto"), 10, 80
)
VIT = ModelSpec("vit", "ViT", RecipeSetting(samples=256, layers=5), 100, 3)
LSTM = ModelSpec("lstm", "LSTM", RecipeSetting(samples=256, layers=3), 100, 2)
TRANSFORMER = ModelSpec("transformer", "Transformer", RecipeSetting(samples=256, layers=3), 50, 7)
SEQ_LSTM = ModelSpec(
    "lstm", "LSTM with attention", RecipeSetting(64, layers=1, batch_size=32), 100, 3
)
SEQ_TRANSFORMER = ModelSpec(
    "transformer", "Transformer", RecipeSetting(64, layers=4, batch_size=32), 50, 7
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
"""Not in the paper. A sound sequence model solves this split almost perfectly."""

BY_NAME = {recipe.name: recipe for recipe in (*PAPER, *STAND_INS, *CHECKS)}
