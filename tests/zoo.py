"""Small models, one per trait that has broken tools like ours."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import gradgap

import samples
from oracles import snapshot

PAD = 0


def sentences(rows, shift=0.0):
    """Padded token sequences of very different lengths, and their next tokens."""
    tokens = torch.randint(1 + int(5 * shift), 12, (rows, 9))
    lengths = torch.randint(2, 10 - int(4 * shift), (rows, 1))
    tokens[torch.arange(9) >= lengths] = PAD
    return tokens[:, :-1].clone(), tokens[:, 1:].clone()


def token_loss(model, batch):
    x, y = batch
    total = F.cross_entropy(model(x).flatten(0, 1), y.flatten(), ignore_index=PAD, reduction="sum")
    return gradgap.Sum(total, (y != PAD).sum())


def per_example_loss(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1], reduction="none")


def class_weighted_loss(model, batch):
    x, y = batch
    weights = torch.tensor([1.0, 3.0, 9.0], dtype=x.dtype, device=x.device)
    return gradgap.Sum(F.cross_entropy(model(x), y, weights, reduction="sum"), weights[y].sum())


def penalised_loss(model, batch):
    return samples.loss_fn(model, batch) + 0.1 * sum(p.square().sum() for p in model.parameters())


def input_gradient_loss(model, batch):
    """Takes a gradient of its own, so that the loss's gradient is a second derivative."""
    x = batch[0].clone().requires_grad_()
    logits = model(x)
    (slope,) = torch.autograd.grad(logits[:, 0].sum(), x, create_graph=True)
    return F.cross_entropy(logits, batch[1], reduction="none") + slope.square().sum(1)


def first_token_loss(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1][:, 0])


class Language(nn.Module):
    def __init__(self, *, lstm=False, tied=False, **embedding):
        super().__init__()
        self.embed, self.head = nn.Embedding(12, 8, **embedding), nn.Linear(8, 12)
        self.lstm = nn.LSTM(8, 8, num_layers=2, dropout=0.2, batch_first=True) if lstm else None
        if tied:
            self.head.weight = self.embed.weight

    def forward(self, x):
        x = self.embed(x)
        return self.head(self.lstm(x)[0] if self.lstm else x.tanh())


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(12, 8), nn.Linear(8, 12)
        self.gru = nn.GRU(8, 4, batch_first=True, bidirectional=True)

    def forward(self, x):
        lengths = (x != PAD).sum(1).cpu()
        packed = pack_padded_sequence(self.embed(x), lengths, True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.gru(packed)[0], True, total_length=x.shape[1])
        return self.head(states)


class Encoder(nn.Module):
    """In eval mode, layers that need no gradient take PyTorch's fused path."""

    def __init__(self, frozen_layers=0, **options):
        super().__init__()
        self.embed, self.head = nn.Embedding(12, 8), nn.Linear(8, 12)
        layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, **options)
        self.embed.requires_grad_(not frozen_layers)
        self.encoder.layers[:frozen_layers].requires_grad_(False)

    def forward(self, x):
        return self.head(self.encoder(self.embed(x), src_key_padding_mask=x == PAD))


def bag():
    return nn.Sequential(
        nn.EmbeddingBag(12, 8, sparse=True, padding_idx=PAD), nn.Tanh(), nn.Linear(8, 12)
    )


def convolution():
    """Its weights and their gradients do not lie in memory in the order of their indices."""
    model = nn.Sequential(
        nn.Unflatten(1, (1, 2, 3)),
        nn.Conv2d(1, 4, 2, padding=1),
        nn.SiLU(inplace=True),
        nn.Conv2d(4, 2, 2),
        nn.Flatten(),
        nn.Linear(12, 3),
    )
    return model.to(memory_format=torch.channels_last)


def parametrized(parametrization):
    """Spectral norm takes a step of power iteration at each call in train mode."""
    return nn.Sequential(parametrization(nn.Linear(6, 8)), nn.Tanh(), nn.Linear(8, 3))


def batch_norm():
    return nn.Sequential(
        nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(0.3), nn.Linear(8, 3)
    )


def frozen():
    """A frozen stem whose BatchNorm the user keeps in eval mode."""
    model = nn.Sequential(
        batch_norm(), nn.Dropout(0.2), nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 3)
    )
    model[0].requires_grad_(False).eval()
    return model


class Routed(nn.Module):
    """Data-dependent control flow, and a parameter that is never used."""

    def __init__(self):
        super().__init__()
        self.usual, self.rare, self.unused = nn.Linear(6, 3), nn.Linear(6, 3), nn.Linear(2, 2)

    def forward(self, x):
        rare = x[:, 2] > 1.5
        return (
            torch.where(rare[:, None], self.rare(x), self.usual(x)) if rare.any() else self.usual(x)
        )


class Checkpointed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.stem, self.block, self.head = nn.Linear(6, 8), nn.Linear(8, 8), nn.Linear(8, 3)
        self.stem.requires_grad_(False)
        self.reentrant = reentrant

    def forward(self, x):
        x = self.stem(x).requires_grad_()
        return self.head(checkpoint(self.block, x, use_reentrant=self.reentrant).tanh())


def _block():
    return nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.3), nn.Tanh())


class Nested(nn.Module):
    """A checkpoint inside a checkpoint. The backward pass must draw the same dropout again."""

    def __init__(self, reentrant):
        super().__init__()
        self.stem, self.head = nn.Linear(6, 8), nn.Linear(8, 3)
        self.outer, self.inner, self.reentrant = _block(), _block(), reentrant

    def blocks(self, x):
        x = self.outer(x)
        # A reentrant checkpoint's first pass has no graph, and one inside it would warn of that.
        if not torch.is_grad_enabled():
            return self.inner(x)
        return checkpoint(self.inner, x, use_reentrant=self.reentrant)

    def forward(self, x):
        return self.head(checkpoint(self.blocks, self.stem(x), use_reentrant=self.reentrant))


class Segmented(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.stem, self.reentrant = nn.Linear(6, 8), reentrant
        self.blocks = nn.Sequential(_block(), _block(), nn.Linear(8, 3))

    def forward(self, x):
        return checkpoint_sequential(self.blocks, 3, self.stem(x), use_reentrant=self.reentrant)


class _Surrogate(torch.autograd.Function):
    """Its backward is not its derivative, cannot be differentiated, and frees what it used."""

    @staticmethod
    def forward(ctx, x):
        ctx.slope = x.sigmoid()
        return x.tanh()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, gradient):
        return gradient * vars(ctx).pop("slope")


class Surrogate(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Linear(6, 8), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(_Surrogate.apply(self.stem(x)))


class Complex(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.head = (
            nn.Parameter(torch.randn(6, 4, dtype=torch.cdouble)),
            nn.Linear(4, 3),
        )

    def forward(self, x):
        return self.head((x.to(torch.cdouble) @ self.weight).abs().to(x.dtype))


class Bookkeeper(nn.Module):
    """Writes in every way that a forward pass can, in any mode."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 3)
        self.register_buffer("rebound", torch.zeros(()))
        self.register_buffer("written", torch.zeros(()), persistent=False)
        self.plain, self.calls, self.sizes = torch.zeros(()), 0, []

    def forward(self, x):
        self.rebound = self.rebound + 1
        self.written += 1
        self.plain += 1
        self.calls += 1
        self.sizes.append(len(x))
        self.linear.weight.data.clamp_(-0.3, 0.3)
        drift = self.calls + len(self.sizes) + self.plain.item() if self.training else 0
        return self.linear(x) * (1 + drift / 100)


@dataclass(frozen=True)
class Animal:
    model: Callable
    loss_fn: Callable = samples.loss_fn
    rows: Callable = samples.columns

    def build(self, dtype=torch.float64):
        def columns(*args):
            return tuple(c.to(dtype) if c.is_floating_point() else c for c in self.rows(*args))

        model = self.model()
        model = model.double() if dtype == torch.float64 else model.float()
        return model, {"train": columns(90), "held_out": columns(61, 1.0), "control": columns(43)}

    def mean_loss(self, model, batch):
        loss = self.loss_fn(model, batch)
        return loss.total / loss.count if isinstance(loss, gradgap.Sum) else loss.mean()

    def train(self, watch, *, autocast=None, device="cpu", steps=2, **options):
        """A float32 loop for ``assert_untouched_and_true``, with a look after each of its calls.

        Under float16 autocast, the scale starts so high that the first step is skipped.
        """
        model, data = self.build(torch.float32)
        model.to(device)
        batch = [column.to(device) for column in data["train"]]
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        scaled = autocast == torch.float16
        scaler = torch.amp.GradScaler(
            device, 2.0**40, backoff_factor=2.0**-32, growth_interval=1, enabled=scaled
        )

        def loss_fn(model, batch):
            # This leaves float64, and so the oracle, alone.
            with torch.autocast(device, autocast, enabled=autocast is not None):
                return self.loss_fn(model, batch)

        look, states = watch(model, loss_fn, data, optimizer=optimizer, **options), []
        for _ in range(steps):
            optimizer.zero_grad()
            scaler.scale(replace(self, loss_fn=loss_fn).mean_loss(model, batch)).backward()
            if scaled:
                look()
                scaler.unscale_(optimizer)
                look()
            scaler.step(optimizer)
            look()
            scaler.update()
            states.append(snapshot(model, optimizer, scaler.state_dict()))
        if scaled:
            assert scaler.get_scale() == 2.0 ** (7 + steps), "only the first step is skipped"
        return states


ZOO = {
    "batch norm and dropout": Animal(batch_norm),
    "lstm with a token mean": Animal(lambda: Language(lstm=True), token_loss, sentences),
    "tied weights": Animal(lambda: Language(tied=True), token_loss, sentences),
    "frozen layers": Animal(frozen),
    "max norm": Animal(lambda: Language(max_norm=1.0), token_loss, sentences),
    "sparse gradients": Animal(lambda: Language(sparse=True), token_loss, sentences),
    "a loss per example": Animal(samples.network, per_example_loss),
    "class weights": Animal(samples.network, class_weighted_loss),
    "a weight penalty": Animal(samples.network, penalised_loss),
    "control flow": Animal(Routed),
    "reentrant checkpoint": Animal(lambda: Checkpointed(True)),
    "non-reentrant checkpoint": Animal(lambda: Checkpointed(False)),
    "complex weights": Animal(Complex),
    "writes in forward": Animal(Bookkeeper),
    "gru with packed sequences": Animal(Packed, token_loss, sentences),
    "transformer encoder": Animal(Encoder, token_loss, sentences),
    "fused transformer layer": Animal(
        lambda: Encoder(frozen_layers=1, enable_nested_tensor=False), token_loss, sentences
    ),
    "sparse embedding bag": Animal(bag, first_token_loss, sentences),
    "channels last": Animal(convolution),
    "spectral norm": Animal(lambda: parametrized(parametrizations.spectral_norm)),
    "weight norm": Animal(lambda: parametrized(parametrizations.weight_norm)),
    "nested reentrant checkpoints": Animal(lambda: Nested(True)),
    "nested non-reentrant checkpoints": Animal(lambda: Nested(False)),
    "reentrant segments": Animal(lambda: Segmented(True)),
    "non-reentrant segments": Animal(lambda: Segmented(False)),
    "custom autograd function": Animal(Surrogate),
    "a gradient inside the loss": Animal(samples.network, input_gradient_loss),
}
