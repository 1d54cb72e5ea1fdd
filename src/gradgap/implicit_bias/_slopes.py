"""Each row's margin, and how fast the model's answer changes with the row's input."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gradgap._errors import GradgapError, describe
from gradgap._evidence import Floats
from gradgap._trees import leaves, map_leaves

_IGNORED = -100
"""A label that does not count, as for torch's cross-entropy."""

_MOST_OUTPUTS = 256


@dataclass(frozen=True)
class Forward:
    model: nn.Module
    given: Callable[[Any, Any], Any] | None

    def __call__(self, inputs: Any) -> Tensor:
        try:
            if self.given is not None:
                outputs = self.given(self.model, inputs)
            elif isinstance(inputs, Mapping):
                outputs = self.model(**inputs)
            else:
                outputs = self.model(*inputs) if isinstance(inputs, tuple) else self.model(inputs)
        except Exception as error:
            raise GradgapError(
                f"The forward pass raised {describe(error)}. Pass forward=, a function "
                "forward(model, inputs) that runs the model on a batch without its labels."
            ) from error
        outputs = getattr(outputs, "logits", outputs)
        if not isinstance(outputs, Tensor):
            raise GradgapError(
                f"The model gave a {type(outputs).__name__}. Pass forward=, a function "
                "forward(model, inputs) that returns one tensor of outputs."
            )
        if not outputs.isfinite().all():
            raise GradgapError("The model's outputs are not finite. Look for NaN in the data.")
        return outputs


def margins_and_slopes(forward: Forward, batch: Any, task: str) -> Floats:
    """Rows × (margin, slope), with NaN for what is undefined.

    The inputs are a batch's floating-point tensors, and the embeddings of its tokens if those are
    looked up as they are, with the rows first.
    """
    inputs, labels = _split(batch)
    rows, points = len(labels), list[Tensor]()

    def watched(value: Any) -> Any:
        if isinstance(value, Tensor) and value.is_floating_point() and value.shape[:1] == (rows,):
            points.append(value.detach().requires_grad_())
            return points[-1].clone()  # the model may overwrite it
        return value

    def embedded(_module: nn.Module, args: tuple[Any, ...], output: Tensor) -> Any:
        """A table of positions is looked up too, but not with the batch's own tokens."""
        own = args and _memory(args[0]) in tokens and args[0].stride()[0] >= args[0].stride()[-1]
        return watched(output) if own else output

    tokens = {_memory(leaf) for leaf in leaves(inputs) if isinstance(leaf, Tensor)}
    with ExitStack() as hooks:
        for module in forward.model.modules():
            if isinstance(module, nn.Embedding | nn.EmbeddingBag):
                hooks.enter_context(module.register_forward_hook(embedded))
        outputs = forward(map_leaves(watched, inputs))
    if outputs.shape[:1] != (rows,):
        raise _unlike(outputs, labels)
    if task == "classes" or (task == "auto" and not labels.is_floating_point()):
        labels = labels.float() if labels.is_floating_point() else labels
        labels = labels.to(outputs.device)
        if forward.given is None:
            _require_scores(outputs, inputs, labels)
        margins = _margins(outputs, labels)
        counted = margins.isfinite()
        slopes = _squares(margins[counted].sum(), points, rows)
        margins, slopes = (v.cpu().where(counted.cpu(), torch.nan) for v in (margins, slopes))
    else:
        columns = outputs.reshape(rows, -1).unbind(1)
        if len(columns) > _MOST_OUTPUTS:
            raise GradgapError(
                f"The model gives {len(columns):,} numbers per row, and each takes a backward "
                f"pass. Pass a forward= that returns at most {_MOST_OUTPUTS}."
            )
        slopes = torch.stack([_squares(column.sum(), points, rows) for column in columns]).sum(0)
        margins = torch.full_like(slopes, torch.nan)
    return torch.stack([margins.detach().double(), slopes.sqrt()], dim=1).numpy()


def _memory(tensor: Tensor) -> int:
    return 0 if tensor.is_sparse else tensor.untyped_storage().data_ptr()


def _split(batch: Any) -> tuple[Any, Tensor]:
    inputs: Any = None
    labels = None
    if isinstance(batch, Mapping) and "labels" in batch:
        inputs, labels = {k: v for k, v in batch.items() if k != "labels"}, batch["labels"]
    elif isinstance(batch, list | tuple) and len(batch) > 1:
        inputs, labels = batch[0] if len(batch) == 2 else tuple(batch[:-1]), batch[-1]
    if not isinstance(labels, Tensor) or not labels.ndim:
        raise GradgapError(
            'A batch of data has no tensor of labels, at its end or under "labels". Pass data '
            "whose batches are (inputs, labels)."
        )
    return inputs, labels


def _require_scores(outputs: Tensor, inputs: Any, labels: Tensor) -> None:
    """Two common kinds of model whose outputs have the right shape, and another meaning."""
    node = outputs.grad_fn
    while node is not None and node.name().startswith(("View", "Squeeze", "UnsafeView")):
        node = node.next_functions[0][0]
    if node is not None and node.name().startswith("Sigmoid") and outputs.numel() == labels.numel():
        raise GradgapError(
            "The model ends in a sigmoid, so its classes part at ½ and not at 0. Pass "
            "forward=lambda model, inputs: model(inputs).logit(eps=1e-7)."
        )
    counted = labels != _IGNORED
    for leaf in leaves(inputs) if labels.ndim > 1 and counted.sum() > len(labels) else ():
        alike = isinstance(leaf, Tensor) and (leaf.shape, leaf.dtype) == (
            labels.shape,
            labels.dtype,
        )
        if (
            alike
            and torch.equal(leaf.to(labels.device)[counted], labels[counted])
            and labels.max() > 1
        ):
            raise GradgapError(
                "The labels repeat the input's tokens, so the model presumably predicts each next "
                "one. Pass labels that are shifted left by one, and end in -100."
            )


def _margins(scores: Tensor, labels: Tensor) -> Tensor:
    """The right class's lead over the best other one; of a row with several labels, the least."""
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    counted, rows = labels != _IGNORED, len(labels)
    if scores.numel() == labels.numel():
        valid = (labels == 0) | (labels == 1) | (labels == -1)
        leads = scores.reshape(labels.shape) * torch.where(labels > 0, 1, -1)
    elif scores.shape[:-1] == labels.shape:
        valid = (labels >= 0) & (labels < scores.shape[-1]) & (labels == labels.long())
        places = labels.long().where(valid, 0)[..., None]
        others = scores.scatter(-1, places, -torch.inf).max(dim=-1).values
        leads = scores.gather(-1, places)[..., 0] - others
    else:
        raise _unlike(scores, labels)
    if (bad := labels[counted & ~valid]).numel():
        raise GradgapError(
            f"The label {bad[0].item()} is no class of a model with outputs of shape "
            f'{tuple(scores.shape)}. Number the classes from 0, or pass task="numbers".'
        )
    return leads.where(counted, torch.inf).reshape(rows, -1).min(dim=1).values


def _squares(total: Tensor, points: list[Tensor], rows: int) -> Tensor:
    """Per row, the squared length of its gradient. In eval mode, no row depends on another."""
    slopes: tuple[Tensor | None, ...] = ()
    if points and total.requires_grad:
        slopes = torch.autograd.grad(total, points, retain_graph=True, allow_unused=True)
    parts = [s.reshape(rows, -1).cpu().double().square().sum(1) for s in slopes if s is not None]
    return torch.stack(parts).sum(0) if parts else torch.full((rows,), torch.nan).double()


def _unlike(outputs: Tensor, labels: Tensor) -> GradgapError:
    return GradgapError(
        f"The outputs have shape {tuple(outputs.shape)}, and the labels {tuple(labels.shape)}. "
        "Pass a forward= that gives the labels' shape, and then the classes."
    )
