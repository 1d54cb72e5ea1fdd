"""Each row's margin, and how fast the model's answer changes with the row's input."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gradgap._errors import GradgapError, describe
from gradgap._evidence import Floats
from gradgap._trees import leaves, map_leaves

Forward = Callable[[Any, Any], Any]
"""``forward(model, inputs)`` gives the outputs for a batch without its labels."""

_IGNORED_LABEL = -100
"""This label does not count, as in torch's cross-entropy."""

_MOST_OUTPUTS = 256


def default_forward(model: nn.Module, inputs: Any) -> Any:
    """Call the model with a dict as keyword arguments, or with a tuple as positional ones."""
    if isinstance(inputs, Mapping):
        return model(**inputs)
    if isinstance(inputs, tuple):
        return model(*inputs)
    return model(inputs)


def margins_and_gradient_norms(
    model: nn.Module, batch: Any, *, forward: Forward, task: str
) -> tuple[Floats, Floats]:
    """Return each row's margin and the norm of its input gradient, with NaN where undefined.

    For classes the gradient is that of the margin, and for numbers the outputs' Jacobian. Give this
    function to ``Session.call``, which isolates the model.
    """
    inputs, labels = _split_off_labels(batch)
    rows = len(labels)
    outputs, variables = _run_differentiably(model, forward, inputs, rows)
    if outputs.shape[:1] != (rows,):
        raise _shape_error(outputs, labels)
    if task == "numbers" or (task == "auto" and labels.is_floating_point()):
        return np.full(rows, np.nan), _jacobian_norms(outputs, variables)

    if labels.is_floating_point():
        labels = labels.float()  # the device may have no float64
    labels = labels.to(outputs.device)
    if forward is default_forward:
        _refuse_probabilities(outputs, labels)
        _refuse_unshifted_labels(inputs, labels)
    margins = _margins(outputs, labels)
    has_label = margins.isfinite()
    norms = np.sqrt(_squared_gradient_norms(margins[has_label].sum(), variables, rows))
    values = margins.detach().cpu().double().numpy()
    is_defined = np.isfinite(values)
    return np.where(is_defined, values, np.nan), np.where(is_defined, norms, np.nan)


def _run_differentiably(
    model: nn.Module, forward: Forward, inputs: Any, rows: int
) -> tuple[Tensor, list[Tensor]]:
    """Return the outputs, and the tensors to differentiate them by.

    Those are the floating-point inputs, and the embeddings of tokens that are looked up as they
    are, with the rows first.
    """
    variables: list[Tensor] = []
    input_storages = {_storage(leaf) for leaf in leaves(inputs) if isinstance(leaf, Tensor)}

    def as_variable(value: Any) -> Any:
        if isinstance(value, Tensor) and value.is_floating_point() and value.shape[:1] == (rows,):
            variables.append(value.detach().requires_grad_())
            return variables[-1].clone()  # the model may overwrite it
        return value

    def on_embedding(_: nn.Module, args: tuple[Any, ...], output: Tensor) -> Any:
        # A table of positions is looked up too, but not with the batch's own tokens.
        if not args or _storage(args[0]) not in input_storages:
            return output
        strides = args[0].stride()
        is_transposed = strides[0] < strides[-1]
        return output if is_transposed else as_variable(output)

    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, nn.Embedding | nn.EmbeddingBag):
                hooks.enter_context(module.register_forward_hook(on_embedding))
        outputs = _checked_outputs(model, forward, map_leaves(as_variable, inputs))
    return outputs, variables


def _checked_outputs(model: nn.Module, forward: Forward, inputs: Any) -> Tensor:
    try:
        outputs = forward(model, inputs)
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


def _storage(tensor: Tensor) -> int:
    """Return the address of a tensor's memory, which its views share."""
    return 0 if tensor.is_sparse else tensor.untyped_storage().data_ptr()


def _split_off_labels(batch: Any) -> tuple[Any, Tensor]:
    inputs: Any = None
    labels = None
    if isinstance(batch, Mapping) and "labels" in batch:
        inputs = {key: value for key, value in batch.items() if key != "labels"}
        labels = batch["labels"]
    elif isinstance(batch, list | tuple) and len(batch) > 1:
        inputs = batch[0] if len(batch) == 2 else tuple(batch[:-1])
        labels = batch[-1]
    if not isinstance(labels, Tensor) or not labels.ndim:
        raise GradgapError(
            'A batch of data has no tensor of labels, at its end or under "labels". Pass data '
            "whose batches are (inputs, labels)."
        )
    return inputs, labels


def _refuse_probabilities(outputs: Tensor, labels: Tensor) -> None:
    """Refuse a sigmoid's outputs, which have the shape of one score per label."""
    node = outputs.grad_fn
    while node is not None and node.name().startswith(("View", "Squeeze", "UnsafeView")):
        node = node.next_functions[0][0]
    if node is not None and node.name().startswith("Sigmoid") and outputs.numel() == labels.numel():
        raise GradgapError(
            "The model ends in a sigmoid, so its classes part at ½ and not at 0. Pass "
            "forward=lambda model, inputs: model(inputs).logit(eps=1e-7)."
        )


def _refuse_unshifted_labels(inputs: Any, labels: Tensor) -> None:
    """Refuse a language model's labels if they are its inputs, which it would shift by itself."""
    counted = labels != _IGNORED_LABEL
    are_tokens = labels.ndim > 1 and counted.sum() > len(labels) and labels.max() > 1
    if not are_tokens:
        return
    for leaf in leaves(inputs):
        if not isinstance(leaf, Tensor) or leaf.shape != labels.shape or leaf.dtype != labels.dtype:
            continue
        if torch.equal(leaf.to(labels.device)[counted], labels[counted]):
            raise GradgapError(
                "The labels repeat the input's tokens, so the model presumably predicts each next "
                "one. Pass labels that are shifted left by one, and end in -100."
            )


def _margins(scores: Tensor, labels: Tensor) -> Tensor:
    """Return each row's margin: the lead of the right class over the best other one.

    A row with several labels has the least of their margins, and one with none has infinity.
    """
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    if scores.numel() == labels.numel():  # two classes, which part at a score of 0
        is_class = (labels == 0) | (labels == 1) | (labels == -1)
        margins = scores.reshape(labels.shape) * torch.where(labels > 0, 1, -1)
    elif scores.shape[:-1] == labels.shape:
        is_class = (labels >= 0) & (labels < scores.shape[-1]) & (labels == labels.long())
        right_class = labels.long().where(is_class, 0).unsqueeze(-1)
        best_other = scores.scatter(-1, right_class, -torch.inf).max(dim=-1).values
        margins = scores.gather(-1, right_class).squeeze(-1) - best_other
    else:
        raise _shape_error(scores, labels)
    counted = labels != _IGNORED_LABEL
    bad_labels = labels[counted & ~is_class]
    if bad_labels.numel():
        raise GradgapError(
            f"The label {bad_labels[0].item()} is no class of a model with outputs of shape "
            f'{tuple(scores.shape)}. Number the classes from 0, or pass task="numbers".'
        )
    return margins.where(counted, torch.inf).reshape(len(labels), -1).min(dim=1).values


def _jacobian_norms(outputs: Tensor, variables: list[Tensor]) -> Floats:
    """Return the Frobenius norm of each row's Jacobian."""
    rows = len(outputs)
    columns = outputs.reshape(rows, -1).unbind(1)
    if len(columns) > _MOST_OUTPUTS:
        raise GradgapError(
            f"The model gives {len(columns):,} numbers per row, and each takes a backward "
            f"pass. Pass a forward= that returns at most {_MOST_OUTPUTS}."
        )
    squares = np.zeros(rows)
    for column in columns:
        squares += _squared_gradient_norms(column.sum(), variables, rows)
    return np.sqrt(squares)


def _squared_gradient_norms(total: Tensor, variables: list[Tensor], rows: int) -> Floats:
    """Return the squared norm of each row's gradient of a sum over the rows, or NaN if it has none.

    One backward pass serves all rows, since in eval mode no row depends on another.
    """
    squares = []
    if variables and total.requires_grad:
        for gradient in torch.autograd.grad(total, variables, retain_graph=True, allow_unused=True):
            if gradient is not None:
                squares.append(gradient.reshape(rows, -1).cpu().double().square().sum(dim=1))
    if not squares:
        return np.full(rows, np.nan)
    return torch.stack(squares).sum(dim=0).numpy()


def _shape_error(outputs: Tensor, labels: Tensor) -> GradgapError:
    return GradgapError(
        f"The outputs have shape {tuple(outputs.shape)}, and the labels {tuple(labels.shape)}. "
        "Pass a forward= that gives the labels' shape, and then the classes."
    )
