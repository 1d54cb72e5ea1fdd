"""How an experiment trains and measures."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from gradgap._paper.experiments import changes


@dataclass(frozen=True)
class RecipeSetting:
    """The defaults are the paper's, where it states one (appendix B.2)."""

    samples: int = field(metadata={"least": 8})
    """Rows per data set and probe."""
    layers: int | None = field(metadata={"most": 100})
    """``None`` for a model of fixed depth."""
    steps: int = 2000
    minutes: float | None = field(default=None, metadata={"above": 0})
    """Training ends after this long, even if steps are left."""
    batch_size: int = field(default=256, metadata={"least": 2, "most": 2**16})
    optimizer: Literal["adam", "adamw", "sgd", "momentum"] = "adam"
    learning_rate: float = field(default=0.001, metadata={"above": 0})
    every: int = 1
    mode: Literal["auto", "eval", "train"] = "eval"
    """Only a model with BatchNorm needs "auto"."""
    scored: int = 5000
    """The most rows per data set on which accuracy is counted."""
    twin: bool = False
    """Whether to train a second model on all of the data, for Figure 1."""
    threads: int = field(default=1, metadata={"most": 1024})
    """Sums are rounded differently on other thread counts, so this is part of the setting."""

    @property
    def rows_per_step(self) -> float:
        """The rows that a step trains on, plus its share of a probe's three samples."""
        return self.batch_size + 3 * self.samples / self.every

    def differences(self, other: "RecipeSetting", *, essential: bool = False) -> dict[str, Any]:
        """Our values, where the other's differ. ``essential`` leaves out those that do not change
        what a probe at a given step finds."""
        ignored = ("steps", "minutes", "every", "scored", "twin", "threads") if essential else ()
        return {
            name: value
            for name, value in asdict(self).items()
            if value != getattr(other, name) and name not in ignored
        }


def stored_setting(fields: Mapping[str, Any]) -> RecipeSetting:
    """From a summary. Raises ``ValueError`` or ``TypeError`` for what ``--set`` would refuse."""
    texts = {
        name: str(value).removesuffix(".0")  # some JSON tools write 128 as 128.0
        for name, value in fields.items()
        if value is not None or name not in ("layers", "minutes")
    }
    try:
        return RecipeSetting(**{**fields, **changes.parsed(RecipeSetting, texts)})
    except changes.Unsuitable as error:
        raise ValueError(f"its {error.name} is not {error.expected}") from None
