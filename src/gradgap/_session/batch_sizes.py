"""How many rows go into one forward pass, and how that shrinks if the device runs out of memory."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class BatchSizes:
    probe: int
    """Of the batches that are measured."""
    training: int
    """Of training's own batches, as far as that is known. A held-out loader may have smaller."""
    most: int | None
    """The limit on all passes, if the user or the device's memory has set one."""

    @property
    def of_training_rows(self) -> int:
        return min(self.training, self.most or self.training)

    def halved(self) -> "BatchSizes | None":
        """``None`` if they are as small as can be."""
        if self.probe == self.most == 1:
            return None
        most = max(self.of_training_rows // 2, 1)
        return replace(self, probe=max(min(self.probe // 2, most), 1), most=most)
