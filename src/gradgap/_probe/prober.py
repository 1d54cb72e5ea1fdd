"""One probe from end to end: draw the chunks, take their gradients, and score the model."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from gradgap._datasets import ChunkSampler, control_fault, derived_seed, overlap_notes
from gradgap._evidence import BLOCKS, CONTROL, HELD_OUT, TRAIN, Evidence
from gradgap._probe.layers import Layering
from gradgap._probe.members import Members
from gradgap._probe.optimizers import OptimizerView, UnknownOptimizer
from gradgap._probe.outliers import Outliers, find_outliers
from gradgap._probe.pieces import SamplingPlan
from gradgap._probe.products import take_products
from gradgap._probe.scoring import add_scores
from gradgap._session import Reference, Session

_SIZE_UNKNOWN = (
    "A stream was cut short by its limit, so its size is unknown. UDDR and the gap take the "
    "training and held-out data to be equally large. The cosine does not depend on that."
)

_UPDATE_NOT_FINITE = (
    "The optimizer's update is not finite (NaN or infinite), so only the gradients are measured."
)

_SUMMED_UPDATE = (
    "With a summed loss, the optimizer's update depends on how large training's batches are and "
    "on any scaling in your loop, so only the gradients are measured. Return the mean to get it."
)

_COUPLED = (
    "The loss of a batch is not the mean of its examples' losses, so these numbers depend on "
    "batch_size. They are for batches of {:,} rows. To measure what training follows, pass its "
    "DataLoader as train, or its batch size as batch_size."
)

OnProgress = Callable[[int, int], None]


class Prober:
    """Probes a session's model, at any step of its training.

    All ranks make the same calls, and get the same evidence or the same error.

    Args:
        samples: the rows to draw from each data set, or ``None`` for all.
        seed, layers, optimizer: as for ``measure``.
    """

    def __init__(
        self,
        session: Session,
        *,
        samples: int | None,
        seed: int,
        layers: Any = None,
        optimizer: Any = None,
    ) -> None:
        self._session = session
        self._samples = samples
        self._seed = seed
        self._fixed_notes: list[str] = []
        self._latest_notes: list[str] = []
        self.optimizer: OptimizerView | None = None
        if optimizer is not None:
            try:
                self.optimizer = OptimizerView(optimizer, session.model)
            except UnknownOptimizer as error:
                self._fixed_notes.append(str(error))
        self.rows = {name: len(rows) for name, rows in session.data.items()}
        self.sampler = ChunkSampler(session.data, samples=samples, seed=seed)
        self.members = Members(session.data, self.sampler)
        self.layering = Layering(session.model, layers)
        self._fixed_notes += self._notes_on_data()

        # What the first probe finds out, and the later ones rely on.
        self._knows_loss = False
        self._control_fault: str | None = None
        self._random_data: set[str] = set()
        self._outliers: dict[str, Outliers] | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should know in order to read the latest probe."""
        session = self._session
        notes = [*self._fixed_notes, *session.loss_kind.notes]
        if self._coupled_batch not in (None, session.data[TRAIN].batch_size):
            notes.append(_COUPLED.format(self._coupled_batch))
        return (*notes, *session.notes, *self._latest_notes)

    @property
    def draws_every_row(self) -> bool:
        """Whether each probe draws all rows of every data set, so that none are left to score."""
        return self._samples is None or self._samples >= max(self.rows.values())

    def prepare(self, step: int, on_progress: OnProgress | None = None) -> None:
        """Check the loss and the data, and find outliers. Otherwise the first probe does so."""
        self._session.attempt(partial(self._prepare, step), step=step, on_progress=on_progress)

    def probe(
        self, step: int, *, thorough: bool = False, on_progress: OnProgress | None = None
    ) -> Evidence:
        """Probe the model, and return the evidence.

        A ``thorough`` probe, such as a run's last, searches for outliers again and scores more
        rows, which narrows the interval of the drop.
        """
        work = partial(self._probe, step, thorough)
        return self._session.attempt(work, step=step, on_progress=on_progress)

    def _probe(self, step: int, thorough: bool) -> Evidence:
        session = self._session
        if thorough:
            self._outliers = None  # other rows may stand out by now
        self._prepare(step)
        loss_kind = session.loss_kind
        evidence = self._compare_gradients(step)
        if session.loss_kind != loss_kind:  # these rows have shown that the loss is coupled
            self._draw_whole_batches()
            self._outliers = {}
            evidence = self._compare_gradients(step)

        scores_more_losses = thorough and CONTROL in session.data and self._can_score_more_rows
        if session.metric is None and not scores_more_losses:
            return evidence
        return add_scores(session, evidence, self.members, self._samples, self._seed, thorough)

    def _prepare(self, step: int) -> None:
        if not self._knows_loss:
            self._check_loss_and_data(derived_seed(self._seed, "check", step))
        if self._outliers is not None:
            return
        # Outliers matter only if some rows are not drawn. They can be found only if a row's loss
        # does not depend on the other rows of its batch.
        if (
            self._samples is not None
            and self._can_score_more_rows
            and self._session.mode != "train"
        ):
            seed = derived_seed(self._seed, "outliers")
            self._outliers = find_outliers(self._session, self._samples, seed)
        else:
            self._outliers = {}

    def _check_loss_and_data(self, seed: int) -> None:
        session = self._session
        batch_size = session.memory.training_batch_size
        is_known = session.check_loss(
            most_rows=min(batch_size, self._samples or batch_size), seed=seed
        )
        with session.isolated("eval") as isolated:
            check = partial(control_fault, reseed=isolated.generators.seed_all)
            (self._control_fault,) = session.ranks.map(check, [session.data])

        self._random_data = session.find_random(session.data | self.members.measured, seed=seed)
        for name in session.data:  # a data set is random if any of its members is
            if self._random_data.intersection(self.members.labels(name).values()):
                self._random_data.add(name)
        self._draw_whole_batches()
        self._knows_loss = is_known

    def _compare_gradients(self, step: int) -> Evidence:
        session = self._session
        plan = self._sampling_plan(step)
        chunks = self.sampler.draw(step)
        optimizer = None if session.loss_kind.summed else self.optimizer
        tested = (HELD_OUT, CONTROL) if CONTROL in chunks else ()
        layers = self.layering.of_trainable()  # in isolation, FSDP2's parameters are out of sight

        with session.isolated():
            products = take_products(
                session, chunks, plan, optimizer=optimizer, layers=layers, stop_if_not_finite=True
            )
            evidence = products.evidence({name: name for name in chunks}, tested)
            scores = {name: products.scores(name) for name in tested}
            # Coupled losses can be compared only between batches of one size, so each group is
            # then compared with control rows that are batched like its own.
            control_scores = None if self._coupled_batch else scores.get(CONTROL)
            members = self.members.measure(session, step, chunks, plan, control_scores)
            notes = _merged_weights_notes(session.model, products.unused)

        if optimizer is not None:
            notes += optimizer.notes()
            if evidence.slopes is None:
                notes.append(_UPDATE_NOT_FINITE)
        elif self.optimizer is not None:
            notes.append(_SUMMED_UPDATE)
        notes += filter(None, map(products.why_unreliable, chunks))
        self._latest_notes = notes + members.notes
        return replace(
            evidence,
            groups=members.by_side[HELD_OUT],
            sources=members.by_side[TRAIN],
            scores=scores,
            control_fault=self._control_fault,
        )

    def _sampling_plan(self, step: int) -> SamplingPlan:
        session = self._session
        data = session.data | self.members.data
        outliers = self._outliers or {}
        draws_all_training_rows = self._samples is None or self._samples >= self.rows[TRAIN]
        return SamplingPlan(
            data=data,
            seed=derived_seed(self._seed, "probe", step),
            reference=Reference(
                data[TRAIN], session.memory.row_limit, low_noise=draws_all_training_rows
            ),
            own_statistics=session.mode == "train",
            coupled_batch=self._coupled_batch,
            random=set(data) if session.norms else self._random_data,
            outliers=outliers | self.members.outliers(outliers),
        )

    @property
    def _coupled_batch(self) -> int | None:
        """Training's batch size if the loss is coupled, and otherwise ``None``.

        A loss is coupled if the rows of a batch affect each other, as in a contrastive loss.
        """
        if self._session.loss_kind.coupled:
            return self._session.memory.training_batch_size
        return None

    @property
    def _can_score_more_rows(self) -> bool:
        """Whether there are rows beyond the sample, and their losses can be taken in any batch."""
        return not (self.draws_every_row or self._session.loss_kind.coupled)

    def _draw_whole_batches(self) -> None:
        """For a coupled loss, make each chunk at least as large as a training batch."""
        if self._samples is not None and self._coupled_batch is not None:
            samples = max(self._samples, BLOCKS * self._coupled_batch)
            self.sampler = ChunkSampler(self._session.data, samples=samples, seed=self._seed)
            self.members = Members(self._session.data, self.sampler)

    def _notes_on_data(self) -> list[str]:
        session = self._session
        notes = [note for rows in session.data.values() for note in rows.notes]
        notes += self.sampler.notes
        notes += self.members.notes
        notes += overlap_notes(session.data, control_judged=True)
        has_batch_norm = any(isinstance(module, _BatchNorm) for module in session.model.modules())
        if session.mode == "train" and has_batch_norm:
            notes += self.members.small_batch_notes(self._samples)
        if not (session.data[TRAIN].complete and session.data[HELD_OUT].complete):
            notes.append(_SIZE_UNKNOWN)
        return notes


def _merged_weights_notes(model: nn.Module, unused: Iterable[nn.Parameter]) -> list[str]:
    """Return a note if LoRA adapters seem to have been merged into the weights by ``eval()``."""
    unused_ids = set(map(id, unused))
    if not unused_ids:
        return []
    for name, module in model.named_modules():
        has_switched = not module.training and type(module).train is not nn.Module.train
        if has_switched and any(id(p) in unused_ids for p in module.parameters(recurse=False)):
            return [
                f"Trainable parameters of {name or 'the model'} got no gradient, and count as "
                "zero. If your call of eval() merged or bypassed them, call model.train() before "
                "gradgap probes."
            ]
    return []
