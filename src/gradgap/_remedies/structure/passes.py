"""Runs the rows through the model, and hands each module's inputs to its comparison.

The result is defined by running each row alone: then all that a module is given belongs to that
row, and nothing is padded to the length of another. Batches are a shortcut, taken while every call
has the shapes that the first training row leads us to expect.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial, wraps
from typing import Any

import numpy as np
import torch
from torch import nn

from gradgap._datasets import Indices, Part, derived_seed
from gradgap._devices import HOST
from gradgap._errors import GradgapError, describe
from gradgap._evidence import TRAIN
from gradgap._remedies.structure.comparison import Comparison
from gradgap._remedies.structure.inputs import Inputs, Unreadable, by_row, features, gather
from gradgap._remedies.structure.layout import Layout, find_layout, shapes, sized
from gradgap._remedies.structure.uses import Uses
from gradgap._session import Batch, Session

_TRACED_ROWS = 16
"""Of each data set, rounded up to whole batches."""


class Passes:
    def __init__(self, session: Session, device: torch.device, seed: int) -> None:
        """Make it inside ``session.isolated()``, which undoes what it does to the modules."""
        self._session, self._device, self._seed = session, device, seed
        self._data = session.data
        self._drawn: Mapping[str, Indices] = {}
        self._uses = Uses(session.model)
        self._comparisons: dict[nn.Module, Comparison] = {}
        self._listener: Callable[[nn.Module, Inputs], None] = lambda *_: None
        self._placed: Part | None = None
        # Not hooks, which a call of module.forward() passes by. Isolation undoes this.
        for module in session.model.modules():
            if hasattr(module, "forward"):
                vars(module)["forward"] = self._watched(module, module.forward)

    def run(
        self, drawn: Mapping[str, Indices], batch_size: int
    ) -> tuple[dict[nn.Module, Comparison], Uses]:
        """Compare the inputs that these rows of each data set give."""
        self._drawn = drawn
        layout = find_layout(self._calls(2), self._calls(3)) if batch_size >= 3 else None
        if layout is None or not self._compare(batch_size, layout, copies=2):
            self._compare(1, None, copies=2 if batch_size > 1 and self._needs_two() else 1)
        if not self._uses.callers:
            raise GradgapError(
                "loss_fn called no module of the model, so there are no inputs to compare. "
                "It must run the model that it is given: model(inputs)."
            )
        return self._comparisons, self._uses

    def _needs_two(self) -> bool:
        """BatchNorm may refuse a lone row, and squeeze() misreads it. Twice the row will do."""
        try:
            self._calls(1)
        except GradgapError:
            return True
        return False

    def _calls(self, copies: int) -> Layout:
        """Of a batch that repeats the first training row."""
        part, row = next(self._data[TRAIN].batches(self._drawn[TRAIN][:1], 1))
        calls: Layout = []
        self._listener = lambda module, inputs: calls.append((module, shapes(inputs)))
        self._forward(TRAIN, part, row.repeat(copies))
        return calls

    def _compare(self, batch_size: int, layout: Layout | None, *, copies: int) -> bool:
        """Whether every batch had the layout. A lone row is run as ``copies`` of itself."""
        self._comparisons = {}
        for name, drawn in self._drawn.items():
            done = 0
            for part, rows in self._data[name].batches(drawn, batch_size):
                calls: Layout = []
                repeats = copies if len(rows) == 1 else 1
                places = np.arange(done, done + len(rows)).repeat(repeats if layout else 1)
                self._listener = partial(self._record, name, places, layout, calls)
                self._forward(name, part, rows.repeat(repeats), traced=done < _TRACED_ROWS)
                if layout is not None and calls != sized(layout, len(places)):
                    return False
                done += len(rows)
            for comparison in self._comparisons.values():
                comparison.finish(name)
        return True

    def _record(
        self,
        name: str,
        rows: Indices,
        layout: Layout | None,
        calls: Layout,
        module: nn.Module,
        inputs: Inputs,
    ) -> None:
        axes = {}
        if layout is not None:
            call = layout[len(calls) : len(calls) + 1]
            calls.append((module, shapes(inputs)))
            if calls[-1:] != sized(call, len(rows)):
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

    @contextmanager
    def _unheard(self) -> Iterator[None]:
        listener, self._listener = self._listener, lambda *_: None
        try:
            yield
        finally:
            self._listener = listener

    def _forward(self, name: str, part: Part, rows: Indices, *, traced: bool = False) -> None:
        batch = Batch(name, part, rows, derived_seed(self._seed, name, int(rows[0])) % 2**62)

        def run(model: nn.Module, values: Any) -> None:
            with self._uses.traced() if traced else nullcontext():
                self._session.loss_fn(model, values)

        if part is not self._placed and self._device != HOST:
            # Finding where a batch belongs may take several passes, which must not be recorded.
            with self._unheard():
                self._session.call(run, batch)
            self._placed = part
        self._session.call(run, batch)
