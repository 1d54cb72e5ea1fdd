"""What a probe is compared with. Each takes batches that are read already and on the device."""

import copy
from functools import partial

import torch
from torchjd import autogram, autojac


def joined(batches):
    return tuple(map(torch.cat, zip(*batches, strict=True)))


def cut(batch, size):
    return list(zip(*(column.split(size) for column in batch), strict=True))


def floor(subject, batches):
    """One forward and backward pass over each, with nothing else done."""
    parameters = list(subject.model.parameters())
    for batch in batches:
        torch.autograd.grad(subject.loss_fn(subject.model, batch), parameters)


def papers_way(subject, train, held_out, everything, control):
    """Whole gradients, flattened and multiplied. Each argument is a list of micro-batches."""
    model = subject.model

    def gradient(batches):
        rows = sum(len(batch[0]) for batch in batches)
        for batch in batches:
            (subject.loss_fn(model, batch) * (len(batch[0]) / rows)).backward()
        flat = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
        model.zero_grad()
        return flat

    g, h, a, c = map(gradient, (train, held_out, everything, control))
    gg, gh = g @ g, g @ h
    found = {
        "cosine": gh / (gg * (h @ h)).sqrt(),
        "control_cosine": g @ c / (gg * (c @ c)).sqrt(),
        "uddr_train": gh / gg,
        "uddr_all": h @ a / (g @ a).abs(),
    }
    return {name: value.item() for name, value in found.items()}


def torchjd_engines(subject):
    """Return the makers of TorchJD's engines, which give the Gram matrix of some chunks."""
    return {
        "autojac": lambda: partial(_autojac, subject),
        "autogram, batched": partial(_autogram, subject, batch_dim=0),
        "autogram": partial(_autogram, subject, batch_dim=None),
    }


def _autojac(subject, chunks):
    """A chunk at a time. Given all losses at once, it takes each back through every chunk."""
    parameters = list(subject.model.parameters())
    jacobians = [p.new_empty(len(chunks), p.numel()) for p in parameters]
    for index, chunk in enumerate(chunks):
        loss = subject.loss_fn(subject.model, chunk)
        found = autojac.jac(loss, parameters, parallel_chunk_size=1)
        for jacobian, part in zip(jacobians, found, strict=True):
            jacobian[index] = part.flatten()
    return sum(jacobian @ jacobian.T for jacobian in jacobians).cpu()


def _autogram(subject, batch_dim):
    model = copy.deepcopy(subject.model)  # an engine leaves its hooks on
    engine = autogram.Engine(model, batch_dim=batch_dim)

    def gram(chunks):
        losses, count = subject.row_losses(model, joined(chunks)), len(chunks)
        if batch_dim is None:
            return engine.compute_gramian(losses.view(count, -1).mean(dim=1)).cpu()
        rows = engine.compute_gramian(losses)
        return rows.view(count, -1, count, len(losses) // count).mean(dim=(1, 3)).cpu()

    return gram
