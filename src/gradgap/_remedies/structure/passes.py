"""Runs the rows through the model, and hands each module's inputs to its comparison.

The result is defined by running each row alone: then all that a module is given belongs to that
row, and nothing is padded to the length of another. Batches are a shortcut, taken while every call
has the shapes that the first training row leads us to expect.
"""

from collections.abc import Callable, Hashable, Mapping
from contextlib import nullcontext
from functools import partial, wraps
from typing import Any

import numpy as np
from torch import nn

from gradgap._errors import GradgapError, describe
from gradgap._evidence import TRAIN
from gradgap._probe import LossFn
from gradgap._probe.isolation import Isolated
from gradgap._probe.rows import Indices, Part, Rows, reading
from gradgap._probe.sampling import derived_seed
from gradgap._probe.trees import to_device
from gradgap._remedies.structure.comparison import Comparison
from gradgap._remedies.structure.inputs import Inputs, Unreadable, by_row, features, gather
from gradgap._remedies.structure.uses import Uses

_Call = tuple[nn.Module, dict[Hashable, tuple[int, ...]]]
"""A module and the shapes of its inputs. In a layout, the axis of the rows has size −1."""

_TRACED_ROWS = 16
"""Of each data set, rounded up to whole batches."""


class Passes:
    def __init__(
        self,
        isolated: Isolated,
        loss_fn: LossFn,
        data: Mapping[str, Rows],
        drawn: Mapping[str, Indices],
        seed: int,
    ) -> None:
        self._isolated, self._loss_fn, self._seed = isolated, loss_fn, seed
        self._data, self._drawn = data, drawn
        self._uses = Uses(isolated.model)
        self._comparisons: dict[nn.Module, Comparison] = {}
        self._listener: Callable[[nn.Module, Inputs], None] = lambda *_: None
        # Not hooks, which a call of module.forward() passes by. Isolation undoes this.
        for module in isolated.model.modules():
            if hasattr(module, "forward"):
                vars(module)["forward"] = self._watched(module, module.forward)

    def run(self, batch_size: int) -> tuple[dict[nn.Module, Comparison], Uses]:
        layout = self._layout() if batch_size >= 3 else None
        if layout is None or not self._compare(batch_size, layout):
            self._compare(1, None)
        if not self._uses.callers:
            raise GradgapError(
                "loss_fn called no module of the model, so there are no inputs to compare. "
                "It must run the model that it is given: model(inputs)."
            )
        return self._comparisons, self._uses

    def _layout(self) -> list[_Call] | None:
        """Run one row twice over and thrice over. The axis that grows with it holds the rows."""
        part, row = next(self._data[TRAIN].batches(self._drawn[TRAIN][:1], 1))
        two, three = (self._calls(part, row.repeat(count)) for count in (2, 3))
        layout = [
            (
                module,
                {
                    p: tuple(
                        -1 if n == 2 != m else n for n, m in zip(s, larger.get(p, s), strict=False)
                    )
                    for p, s in shapes.items()
                },
            )
            for (module, shapes), (_, larger) in zip(two, three, strict=False)
        ]
        plain = all(shape.count(-1) <= 1 for _, shapes in layout for shape in shapes.values())
        return layout if plain and _sized(layout, 2) == two and _sized(layout, 3) == three else None

    def _calls(self, part: Part, rows: Indices) -> list[_Call]:
        calls: list[_Call] = []
        self._listener = lambda module, inputs: calls.append((module, _shapes(inputs)))
        self._forward(TRAIN, part, rows)
        return calls

    def _compare(self, batch_size: int, layout: list[_Call] | None) -> bool:
        """Whether every batch had the layout."""
        self._comparisons = {}
        for name, drawn in self._drawn.items():
            done = 0
            for part, rows in self._data[name].batches(drawn, batch_size):
                calls: list[_Call] = []
                expected = layout and _sized(layout, len(rows))
                places = np.arange(done, done + len(rows))
                self._listener = partial(self._record, name, places, layout, calls)
                self._forward(name, part, rows, traced=done < _TRACED_ROWS)
                if layout is not None and calls != expected:
                    return False
                done += len(rows)
            for comparison in self._comparisons.values():
                comparison.finish(name)
        return True

    def _record(
        self,
        name: str,
        rows: Indices,
        layout: list[_Call] | None,
        calls: list[_Call],
        module: nn.Module,
        inputs: Inputs,
    ) -> None:
        axes = {}
        if layout is not None:
            call = layout[len(calls) : len(calls) + 1]
            calls.append((module, _shapes(inputs)))
            if calls[-1:] != _sized(call, len(rows)):
                return
            axes = {place: shape.index(-1) for place, shape in call[0][1].items() if -1 in shape}
        comparison = self._comparison(module)
        if comparison.problem is None:
            comparison.add(name, rows, {p: by_row(v, axes.get(p)) for p, v in inputs.items()})

    def _comparison(self, module: nn.Module) -> Comparison:
        if module not in self._comparisons:
            rows = {name: len(drawn) for name, drawn in self._drawn.items()}
            seed = derived_seed(self._seed, "projection")
            self._comparisons[module] = Comparison(features(module), rows, seed)
        return self._comparisons[module]

    def _watched(self, module: nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(forward, updated=())
        def watched(*args: Any, **options: Any) -> Any:
            # Before the call, which may overwrite its inputs.
            try:
                self._listener(module, gather(args, options))
            except Unreadable as problem:
                self._comparison(module).problem = str(problem)
            except (RuntimeError, TypeError) as error:  # a tensor with no values, as under vmap
                self._comparison(module).problem = f"reading its input raised {describe(error)}"
            with self._uses.running(module):
                return forward(*args, **options)

        return watched

    def _forward(self, name: str, part: Part, rows: Indices, *, traced: bool = False) -> None:
        self._isolated.generators.seed_all(derived_seed(self._seed, name, int(rows[0])) % 2**62)
        with reading(name):
            batch = to_device(part.batch(rows), self._isolated.device)
        try:
            with self._uses.traced() if traced else nullcontext():
                self._loss_fn(self._isolated.model, batch)
        except GradgapError:
            raise
        except Exception as error:
            alone = " Rows are run alone where a module's input has no fixed shape per row."
            raise GradgapError(
                f"loss_fn raised {describe(error)} (on a batch of {len(rows)} from {name}). It is "
                "called as loss_fn(model, batch), in eval mode; check it on such a batch."
                f"{alone * (len(rows) == 1)}"
            ) from error


def _shapes(inputs: Inputs) -> dict[Hashable, tuple[int, ...]]:
    return {place: tuple(value.shape) for place, value in inputs.items()}


def _sized(layout: list[_Call], rows: int) -> list[_Call]:
    return [
        (module, {p: tuple(rows if n < 0 else n for n in shape) for p, shape in shapes.items()})
        for module, shapes in layout
    ]
