"""Has a session run the drawn rows, and records what each module is called with.

The result is defined by running each row alone: then all that a module is given belongs to that
row, and nothing is padded to the length of another. Batches are a shortcut. It is taken only if
every call has the shapes that the first training row leads us to expect.
"""

from collections.abc import Callable, Hashable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
from torch import nn

from gradgap._datasets import Indices, Part, derived_seed
from gradgap._errors import GradgapError
from gradgap._evidence import TRAIN
from gradgap._remedies.structure.arguments import (
    Arguments,
    IncomparableInput,
    feature_dimensions,
    read_arguments,
    split_by_row,
)
from gradgap._remedies.structure.module_inputs import ModuleInputs
from gradgap._remedies.structure.tracing import CallTrace
from gradgap._report import structure as words
from gradgap._session import Batch, Session

_TRACED_ROWS = 16
"""Parameters are followed on this many rows of each data set, rounded up to whole batches."""

_ROWS = -1
"""In a shape, this stands for the number of rows in the batch."""


@dataclass(frozen=True)
class _ModuleCall:
    """One call of a module, with the shapes of its arguments."""

    module: nn.Module
    shapes: dict[Hashable, tuple[int, ...]]

    @classmethod
    def of(cls, module: nn.Module, arguments: Arguments) -> "_ModuleCall":
        shapes = {}
        for place, value in arguments.items():
            if isinstance(value, np.ndarray) and value.ndim == 0:
                # A plain number must match too: it may be the batch's size, or its longest length.
                place = (place, value.item())
            shapes[place] = tuple(value.shape)
        return cls(module, shapes)

    def for_rows(self, rows: int) -> "_ModuleCall":
        """Return the call as it would be in a batch of this many rows."""
        shapes = {}
        for place, shape in self.shapes.items():
            shapes[place] = tuple(rows if size == _ROWS else size for size in shape)
        return _ModuleCall(self.module, shapes)

    def row_axis(self, place: Hashable) -> int | None:
        """Return the axis along which an argument holds the rows, if it has one."""
        shape = self.shapes.get(place, ())
        return shape.index(_ROWS) if _ROWS in shape else None


class InputRecorder:
    """Records the inputs of all of a model's modules.

    Make and use it inside one ``session.isolated()``, which undoes what it does to the modules.
    """

    def __init__(self, session: Session, seed: int) -> None:
        self.trace = CallTrace(session.model)
        self._session = session
        self._seed = seed
        self._sample: Mapping[str, Indices] = {}
        self._inputs: dict[nn.Module, ModuleInputs] = {}
        self._on_call: Callable[[nn.Module, Arguments], None] | None = None
        self._last_part: Part | None = None
        for module in session.model.modules():
            if hasattr(module, "forward"):
                # A hook would miss a direct call of module.forward().
                vars(module)["forward"] = self._watched(module, module.forward)

    def record(self, sample: Mapping[str, Indices]) -> dict[nn.Module, ModuleInputs]:
        """Run these rows of each data set, and return the inputs of each module that is called."""
        self._sample = sample
        expected = None
        if self._session.memory.batch_size >= 3:
            expected = _with_row_axes(self._calls_of_first_row(2), self._calls_of_first_row(3))
        if expected is None or not self._record_sample(expected, lone_row_copies=2):
            self._record_sample(None, lone_row_copies=self._lone_row_copies())
        if not self.trace.enclosing:
            raise GradgapError(
                "loss_fn called no module of the model, so there are no inputs to compare. "
                "It must run the model that it is given: model(inputs)."
            )
        return self._inputs

    def _lone_row_copies(self) -> int:
        """Return 2 if the model cannot run a lone row, as with BatchNorm or squeeze(), else 1."""
        if self._session.memory.batch_size == 1:
            return 1
        try:
            self._calls_of_first_row(1)
        except GradgapError:
            return 2
        return 1

    def _calls_of_first_row(self, copies: int) -> list[_ModuleCall]:
        """Return the calls made by a batch that holds only copies of the first training row."""
        part, row = next(self._session.data[TRAIN].batches(self._sample[TRAIN][:1], 1))
        calls = []

        def on_call(module: nn.Module, arguments: Arguments) -> None:
            calls.append(_ModuleCall.of(module, arguments))

        self._run(self._batch(TRAIN, part, row.repeat(copies)), on_call, traced=False)
        return calls

    def _record_sample(self, expected: list[_ModuleCall] | None, *, lone_row_copies: int) -> bool:
        """Record the sample afresh, in batches that make the ``expected`` calls, or row by row.

        Returns False as soon as a batch makes other calls.
        """
        self._inputs = {}
        batch_size = 1 if expected is None else self._session.memory.batch_size
        for name, drawn in self._sample.items():
            done = 0
            for part, rows in self._session.data[name].batches(drawn, batch_size):
                copies = lone_row_copies if len(rows) == 1 else 1
                batch = self._batch(name, part, rows.repeat(copies))
                positions = np.arange(done, done + len(rows))
                traced = done < _TRACED_ROWS
                if expected is None:
                    self._record_row(batch, positions, traced)
                elif not self._record_batch(batch, positions.repeat(copies), expected, traced):
                    return False
                done += len(rows)
            for inputs in self._inputs.values():
                inputs.finish(name)
        return True

    def _record_row(self, batch: Batch, position: Indices, traced: bool) -> None:
        """Record one row, to which all of every argument belongs."""

        def on_call(module: nn.Module, arguments: Arguments) -> None:
            self._add(module, batch.name, position, arguments, row_axes={})

        self._run(batch, on_call, traced=traced)

    def _record_batch(
        self, batch: Batch, positions: Indices, expected: list[_ModuleCall], traced: bool
    ) -> bool:
        """Record rows with these positions in the sample. Returns whether all went as expected."""
        remaining = iter(expected)
        as_expected = True

        def on_call(module: nn.Module, arguments: Arguments) -> None:
            nonlocal as_expected
            call = next(remaining, None)
            if call is None or call.for_rows(len(positions)) != _ModuleCall.of(module, arguments):
                as_expected = False
            elif as_expected:
                row_axes = {place: call.row_axis(place) for place in arguments}
                self._add(module, batch.name, positions, arguments, row_axes)

        self._run(batch, on_call, traced=traced)
        return as_expected and next(remaining, None) is None

    def _add(
        self,
        module: nn.Module,
        name: str,
        positions: Indices,
        arguments: Arguments,
        row_axes: Mapping[Hashable, int | None],
    ) -> None:
        inputs = self._inputs_of(module)
        if inputs.problem is not None:
            return
        by_row = {}
        for place, value in arguments.items():
            by_row[place] = split_by_row(value, row_axes.get(place))
        inputs.add(name, positions, by_row)

    def _inputs_of(self, module: nn.Module) -> ModuleInputs:
        if module not in self._inputs:
            rows = {name: len(drawn) for name, drawn in self._sample.items()}
            seed = derived_seed(self._seed, "projection")
            self._inputs[module] = ModuleInputs(feature_dimensions(module), rows, seed)
        return self._inputs[module]

    def _watched(self, module: nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(forward, updated=())
        def watched(*args: Any, **kwargs: Any) -> Any:
            # The arguments are read first, since the module may overwrite them.
            try:
                if self._on_call is not None:
                    self._on_call(module, read_arguments(args, kwargs))
            except IncomparableInput as problem:
                self._inputs_of(module).problem = str(problem)
            except (RuntimeError, TypeError) as error:  # a tensor with no values, as under vmap
                self._inputs_of(module).problem = words.unreadable_input(error)
            with self.trace.inside(module):
                return forward(*args, **kwargs)

        return watched

    def _batch(self, name: str, part: Part, rows: Indices) -> Batch:
        batch = Batch(name, part, rows, derived_seed(self._seed, name, int(rows[0])) % 2**62)
        if part is not self._last_part:
            # Done now, while nothing is recorded, so that no row is recorded twice.
            self._session.find_placement(batch)
            self._last_part = part
        return batch

    def _run(
        self, batch: Batch, on_call: Callable[[nn.Module, Arguments], None], *, traced: bool
    ) -> None:
        """Run ``loss_fn`` on a batch, and tell ``on_call`` of each call of a module."""

        def run_loss_fn(model: nn.Module, values: Any) -> None:
            with self.trace.following_parameters() if traced else nullcontext():
                self._session.loss_fn(model, values)

        self._on_call = on_call
        try:
            self._session.call(run_loss_fn, batch)
        finally:
            self._on_call = None


def _with_row_axes(
    two_rows: list[_ModuleCall], three_rows: list[_ModuleCall]
) -> list[_ModuleCall] | None:
    """Return the calls of a batch of any size, given those of a batch of 2 and one of 3.

    An axis that grows from 2 to 3 holds the rows. The result is ``None`` if anything else differs,
    as when rows and positions are folded into one axis.
    """
    if len(two_rows) != len(three_rows):
        return None
    calls = []
    for small, large in zip(two_rows, three_rows, strict=True):
        shapes = {}
        for place, shape in small.shapes.items():
            size_pairs = zip(shape, large.shapes.get(place, ()), strict=False)
            shapes[place] = tuple(_ROWS if pair == (2, 3) else pair[0] for pair in size_pairs)
            if shapes[place].count(_ROWS) > 1:
                return None
        call = _ModuleCall(small.module, shapes)
        if call.for_rows(2) != small or call.for_rows(3) != large:
            return None
        calls.append(call)
    return calls
