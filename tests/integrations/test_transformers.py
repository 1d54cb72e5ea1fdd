"""The real Trainer, with tiny models: the run is untouched, and the numbers are true."""

import copy
import importlib
import random
import runpy
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import peft
import pytest
import tokenizers
import torch
import torch.nn.functional as F
import transformers as hf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, IterableDataset, Subset, SubsetRandomSampler
from transformers.modelcard import parse_log_history
from transformers.utils.notebook import NotebookProgressCallback

import gradgap
from gradgap.integrations.transformers import GradgapCallback

from oracles import assert_true, seed_all, snapshot, true_numbers
from ranks import in_full, on_ranks

PAD, MASK, START, WORDS = 0, 1, 2, 16
SIZE = {"vocab_size": WORDS, "pad_token_id": PAD, "bos_token_id": START, "eos_token_id": START}
BERT = SIZE | {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "initializer_range": 0.3,
}
CLASS_WEIGHTS = [1.0, 5.0, 0.2]
RENAMED = hasattr(hf.TrainingArguments, "activation_checkpointing")
CHECKPOINTING = {"activation_checkpointing" if RENAMED else "gradient_checkpointing": True}


def tokenizer():
    words = tokenizers.models.WordLevel({str(word): word for word in range(WORDS)}, "0")
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="0", mask_token="1"
    )


def gpt2(kind=hf.GPT2LMHeadModel):
    return kind(hf.GPT2Config(n_embd=8, n_layer=1, n_head=1, initializer_range=0.3, **SIZE))


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(**BERT))


def bert(kind, **more):
    return lambda: kind(hf.BertConfig(**BERT, **more))


def t5():
    sizes = {"d_model": 8, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}
    return hf.T5ForConditionalGeneration(hf.T5Config(decoder_start_token_id=START, **sizes, **SIZE))


def bart_decoder():
    sizes = {"decoder_layers": 1, "decoder_attention_heads": 1, "decoder_ffn_dim": 8}
    return hf.BartForCausalLM(hf.BartConfig(d_model=8, init_std=0.3, **sizes, **SIZE))


def lora():
    settings = peft.LoraConfig(task_type="CAUSAL_LM", r=2, init_lora_weights=False)
    return peft.get_peft_model(llama(), settings)


def prompted():
    settings = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    return peft.get_peft_model(llama(), settings)


class Fused(torch.autograd.Function):
    """Like Liger's kernel: the mean over tokens, with nothing to be seen of it in the graph."""

    @staticmethod
    def forward(context, logits, labels):
        with torch.enable_grad():
            loss = F.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:])
            context.save_for_backward(*torch.autograd.grad(loss, logits))
        return loss.detach()

    @staticmethod
    def backward(context, above):
        return above * context.saved_tensors[0], None


def fused():
    model = llama()
    model.loss_function = lambda logits, labels, **_: Fused.apply(logits, labels)
    return model


def rows(labels):
    """Of uneven length, shorter in held_out, and with a column that no model takes."""
    draw, data = random.Random(0), {}
    for name, count, longest in [("train", 24, 10), ("held_out", 16, 5), ("control", 16, 10)]:
        lengths = [draw.randint(2, longest) for _ in range(count)]
        texts = [draw.choices(range(3, 6 + longest), k=length) for length in lengths]
        data[name] = [{"input_ids": ids, "source": name, **labels(ids)} for ids in texts]
    return data


def same(ids):
    return {"labels": list(ids)}


def sparse(ids):
    """Some rows have no label at all, and some have only the first, which is not predicted."""
    return {"labels": [word if word % 3 == 0 else -100 for word in ids]}


def one_class(ids):
    return {"labels": ids[0] % 3}


def predicted(logits, row, **more):
    """The summed loss of one row whose labels stand beside their logits, and its count."""
    labels = torch.tensor(row["labels"]).flatten()
    total = F.cross_entropy(logits.view(len(labels), -1), labels, reduction="sum", **more)
    return total, int((labels != -100).sum())


def shifted(logits, row, **more):
    return predicted(logits[:-1], {"labels": row["labels"][1:]}, **more)


def per_row(logits, row):
    total, count = shifted(logits, row)
    return total / count, 1


def class_weighted(logits, row):
    weight = CLASS_WEIGHTS[row["labels"]]
    return weight * predicted(logits, row)[0], weight


def padding(words):
    return hf.DataCollatorForSeq2Seq(words)


def to_one_length(words):
    return hf.DataCollatorForSeq2Seq(words, pad_to_multiple_of=11)


def with_shift_labels(words):
    def collate(examples):
        batch = padding(words)(examples)
        batch["shift_labels"] = batch["labels"].clone()
        return batch

    return collate


def over_items(outputs, labels, num_items_in_batch):
    logits = outputs.logits[:, :-1].transpose(1, 2)
    return F.cross_entropy(logits, labels[:, 1:], reduction="sum") / num_items_in_batch


def losing(loss):
    """A Trainer whose compute_loss is loss(logits, labels)."""

    class Custom(hf.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            labels = inputs.pop("labels")
            return loss(model(**inputs).logits, labels)

    return Custom


def token_losses(logits, labels):
    losses = F.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:], reduction="none")
    return losses, labels[:, 1:] != -100


def masked_mean(logits, labels):
    losses, mask = token_losses(logits, labels)
    return losses.sum() / mask.sum().clamp(min=1)


def mean_of_rows(logits, labels):
    losses, mask = token_losses(logits, labels)
    return (losses.sum(1) / mask.sum(1)).mean()


def weighted(logits, labels):
    return F.cross_entropy(logits, labels, torch.tensor(CLASS_WEIGHTS))


@dataclass
class Setup:
    model: object = gpt2
    labels: object = same
    truth: object = shifted
    collator: object = padding
    kind: type = hf.Trainer
    settings: dict = field(default_factory=dict)
    extras: dict = field(default_factory=dict)
    seen: object = list
    """What the collator makes of a row's input_ids."""
    tolerance: float = 2e-4

    def trainer(self, folder, data=None, **settings):
        seed_all()
        defaults = {
            "max_steps": 3,
            "per_device_train_batch_size": 4,
            "learning_rate": 0.01,
            "lr_scheduler_type": "constant",
            "save_strategy": "no",
            "disable_tqdm": True,
            "use_cpu": True,
        }
        return self.kind(
            None if "model_init" in self.extras else self.model(),
            hf.TrainingArguments(folder, **defaults | self.settings | settings),
            self.collator(tokenizer()),
            rows(self.labels)["train"] if data is None else data,
            rows(self.labels)["control"],
            **self.extras,
        )

    def watch(self, trainer, **options):
        data = rows(self.labels)
        given = {"held_out": data["held_out"], "control": data["control"]}
        callback = GradgapCallback(trainer, **given | {"samples": "all", "every": 100} | options)
        trainer.add_callback(callback)
        return callback

    def assert_true(self, probe, weights, data=None):
        """Against a fresh model, one row at a time: no padding, no trainer and no model's loss."""

        def loss_fn(model, batch):
            totals, counts = zip(*(one(model, row) for row in batch[0]), strict=True)
            return gradgap.Sum(sum(totals), sum(counts))

        def one(model, row):
            inputs = {"input_ids": torch.tensor([self.seen(row["input_ids"])])}
            if model.config.is_encoder_decoder:
                inputs["decoder_input_ids"] = torch.tensor([[START, *row["labels"][:-1]]])
            return self.truth(model(**inputs).logits[0], row)

        model = self.model()
        model.load_state_dict(weights)
        columns = {name: (found,) for name, found in (data or rows(self.labels)).items()}
        assert_true(probe, true_numbers(model, loss_fn, columns), self.tolerance)


def masking(**options):
    def collator(words):
        mask = hf.DataCollatorForLanguageModeling(words, **options)
        return lambda examples: mask([{"input_ids": row["input_ids"]} for row in examples])

    return collator


def classifier(**more):
    model = bert(hf.BertForSequenceClassification, num_labels=3)
    return Setup(model, one_class, more.pop("truth", predicted), hf.DataCollatorWithPadding, **more)


PLAIN = Setup()
SETUPS = {
    "gpt2": PLAIN,
    "accumulation": Setup(llama, settings={"gradient_accumulation_steps": 4}),
    "no label token": Setup(labels=sparse, settings={"per_device_train_batch_size": 2}),
    "shift_labels": Setup(llama, truth=predicted, collator=with_shift_labels),
    "causal head that shifts nothing": Setup(bart_decoder, truth=predicted),
    "fused loss": Setup(fused),
    "masked": Setup(
        bert(hf.BertForMaskedLM),
        truth=predicted,
        collator=masking(mlm_probability=1, mask_replace_prob=1, random_replace_prob=0),
        seen=lambda ids: [MASK] * len(ids),
    ),
    "seq2seq": Setup(t5, lambda ids: {"labels": ids[::-2]}, predicted),
    "tokens": Setup(
        bert(hf.BertForTokenClassification, num_labels=WORDS),
        sparse,
        predicted,
        hf.DataCollatorForTokenClassification,
    ),
    "classes": classifier(),
    "regression": Setup(
        bert(hf.BertForSequenceClassification, num_labels=1),
        lambda ids: {"labels": len(ids) / 4},
        lambda logits, row: ((logits[0] - row["labels"]) ** 2, 1),
        hf.DataCollatorWithPadding,
    ),
    "lora, checkpointing": Setup(lora, settings=CHECKPOINTING),
    "prompt tuning": Setup(prompted, truth=lambda logits, row: predicted(logits[1:-1], row)),
    "label smoothing": Setup(
        truth=lambda logits, row: shifted(logits, row, label_smoothing=0.2),
        settings={"label_smoothing_factor": 0.2},
    ),
    "compute_loss_func": Setup(extras={"compute_loss_func": over_items}),
    "own mean over tokens": Setup(labels=sparse, kind=losing(masked_mean)),
    "own mean over rows": Setup(truth=per_row, kind=losing(mean_of_rows)),
    "own class weights": classifier(truth=class_weighted, kind=losing(weighted)),
    "neftune, by length": Setup(
        settings={"neftune_noise_alpha": 5, "train_sampling_strategy": "group_by_length"}
    ),
    "compiled": Setup(collator=to_one_length, settings={"torch_compile_backend": "eager"}),
    "bf16": Setup(llama, settings={"bf16": True}, tolerance=1e-2),
    "model_init": Setup(extras={"model_init": lambda: gpt2()}),
}


def ours(row):
    return "gradgap/failed" in row


def state(trainer):
    """All that must be the same with and without gradgap. The summary row holds times."""
    history = [row for row in trainer.state.log_history[:-1] if not ours(row)]
    return snapshot(trainer.model, trainer.optimizer, history)


def untouched(setup, folder, options=None, **settings):
    """Train without gradgap and with it. Returns both trainers, and the run."""
    plain = setup.trainer(folder, logging_steps=1, **settings)
    plain.train()
    expected = state(plain)
    trainer = setup.trainer(folder, logging_steps=1, **settings)
    callback = setup.watch(trainer, **options or {})
    trainer.train()
    assert state(trainer) == expected
    assert not any(probe.failure for probe in callback.run.probes)
    return plain, trainer, callback.run


def steps(run):
    return [probe.step for probe in run.probes]


@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")  # dynamo
@pytest.mark.parametrize("name", SETUPS)
def test_the_run_is_untouched_and_the_numbers_are_true(name, tmp_path):
    setup = SETUPS[name]
    # A setting of the trainer may keep state from step to step, so it is probed in between too.
    probed = [0, 2, 3] if setup.settings or setup is PLAIN else [0, 3]
    _, trainer, run = untouched(setup, tmp_path, {"every": probed[1]})
    assert steps(run) == probed
    assert run.probes[-1].optimizer is not None
    setup.assert_true(run.probes[-1], trainer.model.state_dict())


def test_the_trainers_clipping_is_part_of_the_update(tmp_path):
    """At so low a limit, Adam divides by its epsilon alone, and its first step is plain SGD's."""
    trainer = Setup().trainer(tmp_path, max_steps=1, max_grad_norm=1e-14)
    callback = Setup().watch(trainer)
    trainer.train()
    first = callback.run.probes[0]
    assert first.optimizer.uddr_train == pytest.approx(first.plain.uddr_train, rel=1e-3)


@pytest.mark.parametrize("seed", [None, 7])
def test_random_masks_stay_those_of_the_run_without_gradgap(seed, tmp_path):
    setup = Setup(bert(hf.BertForMaskedLM), collator=masking(mlm_probability=0.5, seed=seed))
    options = {"samples": 8, "every": 1}
    _, _, run = untouched(setup, tmp_path, options, max_steps=2)
    _, _, fewer = untouched(setup, tmp_path, options | {"every": 3}, max_steps=2)
    assert run.probes[-1] == fewer.probes[-1]


def test_train_mode_leaves_dropout_noise_and_checkpoints_as_they_were(tmp_path):
    options = {"mode": "train", "samples": 16, "every": 2}
    untouched(PLAIN, tmp_path, options, neftune_noise_alpha=5, **CHECKPOINTING)


def test_a_loader_may_share_the_trainers_seeded_collator(tmp_path):
    setup = Setup(bert(hf.BertForMaskedLM), collator=masking(mlm_probability=0.5, seed=7))
    plain = setup.trainer(tmp_path)
    plain.train()
    expected, trainer = state(plain), setup.trainer(tmp_path)
    loader = DataLoader(rows(same)["held_out"], 4, collate_fn=trainer.data_collator)
    setup.watch(trainer, held_out=loader, samples=16, every=2)
    trainer.train()
    assert state(trainer) == expected


class Meter:
    total = 0.0


class Bookkeeper(hf.Trainer):
    """Keeps books in every way that subclasses do, and lets them steer the loss."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.calls, self.tokens, self.meter = 0, torch.zeros(()), Meter()
        self.metrics = {"train": defaultdict(list)}
        self.draws = random.Random(0), np.random.default_rng(0), torch.Generator().manual_seed(0)
        # The hook is bound to this very object, so a copy of the trainer would not see its output.
        self.model.lm_head.register_forward_hook(lambda _, __, out: setattr(self, "logits", out))

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        loss = super().compute_loss(model, inputs, num_items_in_batch=num_items_in_batch)
        assert self.logits.shape[:2] == inputs["input_ids"].shape
        self.calls += 1
        self.tokens += self.accelerator.gather(inputs["attention_mask"].sum()).sum()
        self.state.num_input_tokens_seen += 1
        self.meter.total += loss.item()
        python, numpy, own = self.draws
        draws = python.random(), numpy.random(), torch.rand((), generator=own).item()
        self.metrics["train"]["draws"].append(draws)
        self.log({"calls": self.calls})
        return loss

    def books(self):
        counts = self.calls, self.tokens.item(), self.state.num_input_tokens_seen
        return counts, self.meter.total, self.metrics, self.args.average_tokens_across_devices


def test_compute_loss_leaves_no_trace_on_the_trainer(tmp_path):
    plain, trainer, run = untouched(Setup(kind=Bookkeeper), tmp_path, {"every": 2})
    assert trainer.books() == plain.books()
    assert vars(trainer).keys() == vars(plain).keys()
    PLAIN.assert_true(run.probes[-1], trainer.model.state_dict())


def tokens_and_rows(logits, labels):
    return masked_mean(logits, labels) + logits[:, 0, 0].square().mean()


def divided_first(logits, labels):
    losses, mask = token_losses(logits, labels)
    return (losses / mask.sum()).sum()


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (lambda logits, labels: 1 / 0, "raised ZeroDivisionError"),
        (token_losses, "does not return one number"),
    ],
)
def test_a_loss_that_cannot_be_read_is_refused_by_name(loss, cause, tmp_path):
    trainer = Setup(kind=losing(loss)).trainer(tmp_path)
    PLAIN.watch(trainer, out=tmp_path / "run")
    with pytest.raises(gradgap.GradgapError, match=f"^Custom.compute_loss {cause}.*loss_fn"):
        trainer.train()
    assert not (tmp_path / "run").exists()


def test_a_loss_that_divides_before_it_adds_is_a_mean_over_tokens(tmp_path):
    _, trainer, run = untouched(Setup(kind=losing(divided_first)), tmp_path)
    PLAIN.assert_true(run.probes[-1], trainer.model.state_dict())


def test_means_over_tokens_and_rows_are_measured_on_the_trainers_batches(tmp_path):
    _, _, run = untouched(Setup(kind=losing(tokens_and_rows)), tmp_path)
    last = run.probes[-1]
    assert (last.failure, last.notes) == (None, ())
    assert last.cosine.low < last.cosine.high


def test_the_metric_gets_the_collators_batch(tmp_path):
    def first_token_right(model, batch):
        guesses = model(input_ids=batch["input_ids"]).logits[:, 0].argmax(-1)
        return guesses == batch["labels"][:, 1]

    _, trainer, run = untouched(PLAIN, tmp_path, {"metric": first_token_right})
    assert run.probes[-1].metric == "first_token_right"
    assert any("gradgap/drop" in row for row in trainer.state.log_history)


def test_a_loss_may_change_its_form_and_set_the_rate_as_training_goes(tmp_path):
    class Growing(hf.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            self.optimizer.param_groups[0]["lr"] *= 0.9
            labels = inputs.pop("labels")
            logits = model(**inputs).logits
            late = [
                masked_mean(logits, labels) / (1 + step) for step in range(self.state.global_step)
            ]
            return masked_mean(logits, labels) + sum(late)

    _, _, run = untouched(Setup(kind=Growing), tmp_path, {"every": 2})
    assert steps(run) == [0, 2, 3]


def test_a_loss_fn_takes_the_place_of_the_trainers_loss(tmp_path):
    def loss_fn(model, batch):
        labels = batch.pop("labels")
        return mean_of_rows(model(**batch).logits, labels)

    setup = Setup(truth=per_row, kind=losing(tokens_and_rows))
    _, trainer, run = untouched(setup, tmp_path, {"loss_fn": loss_fn, "optimizer": None})
    setup.assert_true(run.probes[-1], trainer.model.state_dict())
    assert run.probes[-1].optimizer is None


def test_an_overridden_training_step_is_named(tmp_path):
    class Wrapping(hf.Trainer):
        def training_step(self, model, inputs, num_items_in_batch):
            return super().training_step(model, inputs, num_items_in_batch)

    class Replacing(hf.Trainer):
        def training_step(self, model, inputs, num_items_in_batch):
            (loss := model(**inputs).loss).backward()
            return loss.detach()

    with pytest.warns(gradgap.GradgapWarning, match="does not run Wrapping.training_step"):
        untouched(Setup(kind=Wrapping), tmp_path)
    with pytest.raises(gradgap.GradgapError, match=r"^Replacing.training_step does not call"):
        untouched(Setup(kind=Replacing), tmp_path)


def test_an_overridden_loader_gives_the_rows_and_the_collator(tmp_path):
    def backwards(examples):
        texts = [row["input_ids"][::-1] for row in examples if row["source"]]
        return padding(tokenizer())([{"input_ids": ids, "labels": ids} for ids in texts])

    class Halving(hf.Trainer):
        def get_train_dataloader(self):
            half = SubsetRandomSampler(range(12))
            loader = DataLoader(self.train_dataset, 4, sampler=half, collate_fn=backwards)
            return self.accelerator.prepare(loader)

    _, trainer, run = untouched(Setup(kind=Halving), tmp_path)
    data = rows(same)
    data["train"] = data["train"][:12]
    for row in (row for found in data.values() for row in found):
        row["input_ids"] = row["labels"] = row["input_ids"][::-1]
    PLAIN.assert_true(run.probes[-1], trainer.model.state_dict(), data)


def bare(examples):
    return [{name: row[name] for name in ("input_ids", "labels")} for row in examples]


def loader(examples):
    return DataLoader(bare(examples), 4, collate_fn=padding(tokenizer()))


def table(examples):
    import datasets

    # Given no fingerprint, it pickles the table to make one, and dill warns.
    return datasets.Dataset(datasets.table.InMemoryTable.from_pylist(examples), fingerprint="rows")


FORMS = {
    "dataset": lambda examples: Subset(examples, range(len(examples))),
    "dict": lambda examples: {"some": examples[:5], "more": examples[5:]},
    "clustered": lambda examples: gradgap.Clustered(examples, np.arange(len(examples)) // 2),
    "loader": loader,
    "batches": lambda examples: gradgap.Batches(loader(examples)),
    "columns": lambda examples: padding(tokenizer())(bare(examples)),
    "datasets": table,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_data_gives_the_same_numbers(form, tmp_path):
    data = rows(same)
    trainer = PLAIN.trainer(tmp_path, data["control"], max_steps=1)
    given = {name: FORMS[form](data[name]) for name in ("train", "held_out")}
    callback = PLAIN.watch(trainer, **given)
    trainer.train()
    PLAIN.assert_true(callback.run.probes[-1], trainer.model.state_dict())


def test_the_trainers_data_may_be_a_hugging_face_dataset(tmp_path):
    train = table(rows(same)["train"])
    trainer = PLAIN.trainer(tmp_path, train)
    callback = PLAIN.watch(trainer)
    trainer.train()
    PLAIN.assert_true(callback.run.probes[-1], trainer.model.state_dict())

    trainer = PLAIN.trainer(tmp_path, train, max_steps=1)
    PLAIN.watch(trainer, held_out=train)
    with pytest.warns(gradgap.GradgapWarning, match="24 rows in common"):
        trainer.train()
    trainer = PLAIN.trainer(tmp_path, train)
    PLAIN.watch(trainer, held_out=train.select_columns("source"))
    with pytest.raises(gradgap.GradgapError, match="Tokenize it"):
        trainer.train()


def test_the_control_is_not_guessed(tmp_path):
    _, _, run = untouched(PLAIN, tmp_path, {"control": None})
    assert run.verdict == "no_control"


class Stream(IterableDataset):
    def __iter__(self):
        return iter(rows(same)["train"])


def test_a_stream_is_refused_and_the_fix_works(tmp_path):
    trainer = PLAIN.trainer(tmp_path, Stream())
    PLAIN.watch(trainer)
    with pytest.raises(gradgap.GradgapError, match=r"is a stream.*train=list\("):
        trainer.train()
    trainer = PLAIN.trainer(tmp_path, Stream())
    callback = PLAIN.watch(trainer, train=list(Stream()))
    trainer.train()
    PLAIN.assert_true(callback.run.probes[-1], trainer.model.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"held_out": {"input_ids": [[3, 4]] * 9}}, "held_out is a dict of lists"),
        ({"held_out": "gen.tsv"}, "held_out is a str"),
        ({"held_out": [{"input_ids": [3, 4]}] * 9}, "^The loss of GPT2.*labels included"),
        ({"optimizer": "adam"}, "optimizer"),
    ],
)
def test_bad_input_is_refused_before_the_first_step(options, message, tmp_path):
    trainer = PLAIN.trainer(tmp_path)
    PLAIN.watch(trainer, **options)
    with pytest.raises(gradgap.GradgapError, match=message):
        trainer.train()
    assert trainer.state.global_step == 0


def test_the_callback_needs_its_own_trainer(tmp_path):
    with pytest.raises(gradgap.GradgapError, match="trainer is a GPT2LMHeadModel"):
        GradgapCallback(gpt2(), held_out=[])
    callback = PLAIN.watch(PLAIN.trainer(tmp_path))
    other = PLAIN.trainer(tmp_path)
    other.add_callback(callback)
    with pytest.raises(gradgap.GradgapError, match="made for another trainer"):
        other.train()


def accelerator(**changes):
    usual = {"parallelism_config": None, "distributed_type": "NO", "mixed_precision": "no"}
    return {"accelerator": SimpleNamespace(**usual | changes)}


FSDP1 = SimpleNamespace(fsdp_plugin=SimpleNamespace(fsdp_version=1))


@pytest.mark.parametrize(
    ("reason", "attributes"),
    [
        ("DeepSpeed", {"is_deepspeed_enabled": True}),
        ("XLA", {"is_fsdp_xla_enabled": True}),
        ("FSDP1", {"is_fsdp_enabled": True, **accelerator(state=FSDP1)}),
        ("tensor", accelerator(parallelism_config=SimpleNamespace(tp_size=2))),
        ("context", accelerator(parallelism_config=SimpleNamespace(tp_size=1, cp_size=2))),
        ("a model that was sharded", {"is_distributed_loading_by_transformers": True}),
        ("fp8", accelerator(mixed_precision="fp8")),
    ],
)
def test_what_cannot_work_is_refused_at_once(reason, attributes, tmp_path):
    """These need hardware or packages that tests lack, so the trainer only claims to use them."""
    trainer = PLAIN.trainer(tmp_path)
    vars(trainer).update(attributes)
    with pytest.raises(gradgap.GradgapError, match=f"This trainer uses {reason}"):
        PLAIN.watch(trainer)


@pytest.mark.parametrize("package", ["transformers", "accelerate"])
def test_a_missing_package_names_the_extra(package, monkeypatch):
    monkeypatch.delitem(sys.modules, "gradgap.integrations.transformers")
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(gradgap.GradgapError, match=r"pip install 'gradgap\[transformers\]'"):
        importlib.import_module("gradgap.integrations.transformers")


def test_the_main_numbers_reach_tensorboard_and_the_history(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", str(tmp_path / "events"))
    settings = {"report_to": "tensorboard", "disable_tqdm": False, "eval_strategy": "steps"}
    trainer = PLAIN.trainer(tmp_path, logging_steps=1, **settings)
    callback = PLAIN.watch(trainer, every=2)
    trainer.callback_handler.callbacks.sort(key=lambda other: other is not callback)
    trainer.add_callback(NotebookProgressCallback)
    trainer.train()

    cosines = {probe.step: probe.cosine.value for probe in callback.run.probes}
    history = trainer.state.log_history
    assert {row["step"]: row["gradgap/cosine"] for row in history if ours(row)} == cosines
    losses = [probe.losses["held_out"] for probe in callback.run.probes]
    assert [row["gradgap/loss_held_out"] for row in history if ours(row)] == losses
    assert [row["step"] for row in history if "loss" in row] == [1, 2, 3]
    assert "train_loss" in history[-1]
    assert [line["Step"] for line in parse_log_history(history)[1]] == [1, 2, 3]
    events = EventAccumulator(str(tmp_path / "events")).Reload()
    drawn = {event.step: event.value for event in events.Scalars("train/gradgap/cosine")}
    assert drawn == pytest.approx(cosines)
    assert [event.step for event in events.Scalars("train/loss")] == [1, 2, 3]
    assert capsys.readouterr().out.count("gradgap/cosine") == 3


def test_the_users_on_log_is_called_no_more_often(tmp_path):
    class Sampling(hf.TrainerCallback):
        def on_log(self, args, state, control, **kwargs):
            torch.rand(1)

    untouched(Setup(extras={"callbacks": [Sampling]}), tmp_path)


class Keeper(hf.TrainerCallback):
    def on_step_end(self, args, state, control, model, **kwargs):
        self.weights = copy.deepcopy(model.state_dict())


@pytest.mark.parametrize(("strategy", "last"), [("steps", 2), ("epoch", 12)])
def test_after_early_stopping_the_last_probe_is_of_the_last_weights(strategy, last, tmp_path):
    trainer = PLAIN.trainer(
        tmp_path,
        max_steps=50,
        eval_strategy=strategy,
        save_strategy=strategy,
        eval_steps=1,
        save_steps=1,
        load_best_model_at_end=True,
        metric_for_best_model="worse",
    )
    trainer.compute_metrics = lambda _: {"worse": -trainer.state.global_step}
    callback, keeper = PLAIN.watch(trainer), Keeper()
    trainer.add_callback(keeper)
    trainer.add_callback(hf.EarlyStoppingCallback())
    trainer.train()
    assert steps(callback.run) == [0, last]
    assert not torch.equal(trainer.model.lm_head.weight, keeper.weights["lm_head.weight"])
    PLAIN.assert_true(callback.run.probes[-1], keeper.weights)
    assert [row["step"] for row in trainer.state.log_history if ours(row)] == [0, last]
    assert "train_loss" in trainer.state.log_history[-1]


@pytest.mark.parametrize("checkpoint", [1, 2])
def test_a_resumed_run_goes_on_with_no_step_twice(checkpoint, tmp_path):
    def train(out, **resume):
        trainer = PLAIN.trainer(tmp_path, max_steps=3, save_strategy="steps", save_steps=1)
        callback = out and PLAIN.watch(trainer, every=2, samples=16, out=out)
        trainer.train(**resume)
        return trainer, callback and callback.run, state(trainer)

    resume = {"resume_from_checkpoint": str(tmp_path / f"checkpoint-{checkpoint}")}
    _, whole, _ = train(tmp_path / "run")
    trainer, resumed, ended = train(tmp_path / "run", **resume)
    assert steps(resumed) == [0, 2, 3]
    assert resumed.probes == whole.probes == gradgap.load(tmp_path / "run").probes
    assert [row["step"] for row in trainer.state.log_history if ours(row)] == steps(resumed)
    assert ended == train(None, **resume)[2]


def test_a_second_train_is_a_new_run_and_overwrites_none_unasked(tmp_path):
    trainer = PLAIN.trainer(tmp_path)
    callback = PLAIN.watch(trainer, out=tmp_path / "run", resume_step=0)
    trainer.train()
    first = callback.run
    trainer.train()
    assert steps(callback.run) == [0, 3]
    assert callback.run.probes[0].losses == pytest.approx(first.probes[-1].losses)

    trainer.remove_callback(callback)
    PLAIN.watch(trainer, out=tmp_path / "run")
    with pytest.raises(gradgap.GradgapError, match="already holds a run"):
        trainer.train()


class Cramped(hf.GPT2LMHeadModel):
    def forward(self, input_ids, attention_mask=None, labels=None):
        if len(input_ids) > (3 if self.training else 1):
            raise RuntimeError("CUDA out of memory.")
        return super().forward(input_ids, attention_mask=attention_mask, labels=labels)


def test_a_search_for_the_batch_size_ends_in_one_run(tmp_path):
    setup = Setup(lambda: gpt2(Cramped), settings={"auto_find_batch_size": True})
    _, trainer, run = untouched(setup, tmp_path, {"out": tmp_path / "run"})
    assert trainer.state.train_batch_size == 3
    assert steps(gradgap.load(tmp_path / "run")) == [0, 3]
    PLAIN.assert_true(run.probes[-1], trainer.model.state_dict())


def sharded():
    """Accelerate shards on accelerators only, so this model tells it that it already has."""
    model, mesh = llama(), init_device_mesh("cpu", (2,))
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    model._is_accelerate_prepared = True
    return model


def train_sharded(folder, *, watched):
    setup = Setup(sharded, sparse)
    trainer = setup.trainer(folder, gradient_accumulation_steps=2, max_grad_norm=0)
    callback = watched and setup.watch(trainer, every=2)
    trainer.train()
    weights = in_full(trainer.model.state_dict())
    return weights, callback and callback.run


def on_a_rank(folder):
    """Bookkeeper gathers across ranks, and the trainer averages tokens across them."""
    out = Path(folder, "run")
    plain, trainer, run = untouched(Setup(kind=Bookkeeper), folder, {"every": 2, "out": out})
    assert isinstance(trainer.model_wrapped, torch.nn.parallel.DistributedDataParallel)
    assert trainer.args.average_tokens_across_devices
    assert trainer.books() == plain.books()
    PLAIN.assert_true(run.probes[-1], trainer.model.state_dict())

    expected, _ = train_sharded(folder, watched=False)
    weights, shared = train_sharded(folder, watched=True)
    torch.testing.assert_close(weights, expected, rtol=0, atol=0)
    Setup(llama, sparse).assert_true(shared.probes[-1], weights)

    trainer = Setup(kind=losing(token_losses)).trainer(folder)
    PLAIN.watch(trainer)
    with pytest.raises(gradgap.GradgapError, match=r"Custom\.compute_loss does not return"):
        trainer.train()
    return [probe.to_dict() for probe in run.probes]


def test_two_processes_share_the_probes_under_ddp_and_fsdp2(tmp_path):
    first, second = on_ranks(on_a_rank, tmp_path)
    stored = gradgap.load(tmp_path / "run")
    assert first == second == [probe.to_dict() for probe in stored.probes]
    assert steps(stored) == [0, 2, 3]

    alone = PLAIN.trainer(tmp_path, max_steps=1)
    callback = PLAIN.watch(alone)
    alone.train()
    assert stored.probes[0].scalars() == pytest.approx(callback.run.probes[0].scalars(), rel=1e-4)


def test_the_example_runs(distilgpt2, shared_data, tmp_path, monkeypatch):
    for split in ("train", "dev", "gen"):
        found = pd.read_csv(shared_data / "cogs" / f"{split}.tsv.gz", sep="\t", header=None)
        shortest = found.loc[found[1].str.len().nsmallest(8).index]
        shortest.to_csv(tmp_path / f"{split}.tsv", sep="\t", header=False, index=False)
    example = Path(__file__).parents[2] / "examples" / "with_transformers.py"
    options = ["--data-dir", tmp_path, "--steps", "1", "--samples", "8", "--out", tmp_path / "run"]
    first_layer_only = partial(hf.AutoModelForCausalLM.from_pretrained, n_layer=1)
    monkeypatch.setattr(hf.AutoModelForCausalLM, "from_pretrained", first_layer_only)
    monkeypatch.setattr(sys, "argv", [str(part) for part in (example, *options)])
    runpy.run_path(str(example), run_name="__main__")
    run = gradgap.load(tmp_path / "run")
    assert steps(run) == [0, 1]
    assert run.p_value is not None
    assert run.probes[1].losses["train"] < run.probes[0].losses["train"]


def test_the_callback_diagnoses_with_the_trainers_loss_and_leaves_the_trainer_alone(tmp_path):
    def correct(model, batch):
        return model(**batch).logits.argmax(1) == batch["labels"]

    setup = classifier(settings={"lr_scheduler_type": "linear"})
    trainer = setup.trainer(tmp_path)
    callback = setup.watch(trainer)
    with pytest.raises(gradgap.GradgapError, match=r"Call trainer\.train first"):
        callback.diagnose()
    trainer.train()
    before = state(trainer)
    found = callback.diagnose(metric=correct, steps=2, out=tmp_path / "why")
    assert state(trainer) == before
    assert found.training.optimizer == "AdamW"
    model = trainer.model.eval()
    losses = [
        predicted(model(torch.tensor([row["input_ids"]])).logits[0], row)[0].item()
        for row in rows(one_class)["train"]
    ]
    assert found.rows["loss"].tolist() == pytest.approx(losses, abs=1e-4)
    assert gradgap.load(tmp_path / "why") == found
