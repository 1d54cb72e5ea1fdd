"""The hyperparameters of one of the paper's experiments."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from gradgap._paper.experiments import overrides

_ONLY_LENGTH_OR_ROUNDING = ("steps", "minutes", "every", "scored", "twin", "threads")


@dataclass(frozen=True)
class RecipeSetting:
    """How an experiment trains and probes. ``--set`` can change every field.

    The defaults are the paper's, where it states one (appendix B.2).
    """

    samples: int = field(metadata={"least": 8})
    """The rows that a probe draws from each data set."""
    layers: int | None = field(metadata={"most": 100})
    """The model's depth, or ``None`` if that is fixed."""
    steps: int = 2000
    minutes: float | None = field(default=None, metadata={"above": 0})
    """Training ends after this long, even if steps are left."""
    batch_size: int = field(default=256, metadata={"least": 2, "most": 2**16})
    optimizer: Literal["adam", "adamw", "sgd", "momentum"] = "adam"
    learning_rate: float = field(default=0.001, metadata={"above": 0})
    every: int = 1
    """The steps between two probes."""
    mode: Literal["auto", "eval", "train"] = "eval"
    """The ``Monitor``'s mode. Only a model with BatchNorm needs "auto"."""
    scored: int = 5000
    """The most rows per data set on which accuracy is counted."""
    twin: bool = False
    """Whether to train a second model on all of the data, for Figure 1."""
    threads: int = field(default=1, metadata={"most": 1024})
    """torch's threads. They are part of the setting because they change how sums are rounded."""

    @property
    def rows_per_step(self) -> float:
        """The rows that a step trains on, plus its share of a probe's three samples."""
        return self.batch_size + 3 * self.samples / self.every

    def differences(self, other: "RecipeSetting", *, essential: bool = False) -> dict[str, Any]:
        """Return the values of this setting that differ from the other's, by field.

        ``essential`` leaves out the fields that do not change what a probe at a given step finds.
        """
        ignored = _ONLY_LENGTH_OR_ROUNDING if essential else ()
        return {
            name: value
            for name, value in asdict(self).items()
            if value != getattr(other, name) and name not in ignored
        }


def stored_setting(fields: Mapping[str, Any]) -> RecipeSetting:
    """Read a summary's setting. What ``--set`` would refuse raises ValueError or TypeError."""
    texts = {}
    for name, value in fields.items():
        is_unset = value is None and name in ("layers", "minutes")
        if not is_unset:
            texts[name] = str(value).removesuffix(".0")  # some JSON tools write 128 as 128.0
    try:
        return RecipeSetting(**{**fields, **overrides.parse(RecipeSetting, texts)})
    except overrides.InvalidValue as error:
        raise ValueError(f"its {error.name} is not {error.expected}") from None
