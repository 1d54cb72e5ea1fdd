"""The callbacks read data as the trainer does: with its sampler, and prepared as it prepares."""

import random

import datasets
import lightning.pytorch as pl
import pytest
import sentence_transformers as st
import tokenizers
import torch
import torch.nn.functional as F
import transformers as hf
import trl
from sentence_transformers.sentence_transformer.losses import CosineSimilarityLoss
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

import gradgap
from gradgap._datasets.forms import as_rows
from gradgap.integrations import lightning, transformers
from gradgap.integrations._transformers.data import TrainerData

import samples
from oracles import seed_all, snapshot

pytestmark = pytest.mark.filterwarnings(
    r"ignore:`isinstance\(treespec, LeafSpec\)` is deprecated",
    "ignore:The '.*_dataloader' does not have many workers",
    "ignore:GPU available but not used",
    "ignore::dill.PicklingWarning",
)

WORDS = ["<pad>", "<eos>", *"abcdefghijklmn"]
SIZES = {
    "vocab_size": len(WORDS),
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "initializer_range": 0.3,
    "pad_token_id": 0,
}


def arguments(folder, **more):
    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True}
    short = {"max_steps": 1, "per_device_train_batch_size": 4, "use_cpu": True, "bf16": False}
    return {"output_dir": str(folder)} | quiet | short | more


def tokenizer():
    numbers = {word: number for number, word in enumerate(WORDS)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, "<pad>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")


def texts(rows, seed):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS[2:], k=draw.randint(4, 9))) for _ in range(rows)]


def table(**columns):
    return datasets.Dataset.from_dict(columns)


class Classifier(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = samples.network()

    def forward(self, x, labels):
        return {"loss": samples.loss_fn(self.net, (x, labels))}

    def training_step(self, batch, _):
        return self(*batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit_lightning(model, train, held_out, sampler, folder):
    callback = lightning.GradgapCallback(
        lambda module, batch: module.training_step(batch, 0), held_out=held_out, samples="all"
    )
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = pl.Trainer(
        max_steps=1, accelerator="cpu", callbacks=callback, default_root_dir=folder, **quiet
    )
    trainer.fit(model, DataLoader(TensorDataset(*train), 8, sampler=sampler))
    return callback.run


def fit_transformers(model, train, held_out, sampler, folder):
    class Weighted(hf.Trainer):
        def _get_train_sampler(self, *_):
            return sampler

    train, held_out = (
        [{"x": x, "labels": y} for x, y in zip(*columns, strict=True)]
        for columns in (train, held_out)
    )
    trainer = Weighted(model, hf.TrainingArguments(**arguments(folder)), train_dataset=train)
    callback = transformers.GradgapCallback(trainer, held_out=held_out, samples="all")
    trainer.add_callback(callback)
    trainer.train()
    return callback.run


@pytest.mark.parametrize("fit", [fit_lightning, fit_transformers])
def test_a_trainers_weighted_sampler_sets_the_training_gradient(fit, tmp_path):
    model, train, held_out = Classifier(), samples.columns(40), samples.columns(24, 1.0)
    weights = 1 + 9 * (train[1] == 0)
    probe = fit(model, train, held_out, WeightedRandomSampler(weights, 40), tmp_path).probes[-1]

    repeated = tuple(column.repeat_interleave(weights, dim=0) for column in train)
    losses = [samples.loss_fn(model.net, columns) for columns in (repeated, held_out)]
    gradients = (torch.autograd.grad(loss, model.parameters()) for loss in losses)
    cosine = F.cosine_similarity(*map(torch.nn.utils.parameters_to_vector, gradients), dim=0)
    assert probe.losses["train"] == pytest.approx(losses[0].item())
    assert probe.cosine.value == pytest.approx(cosine.item())


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, eos_token_id=1, bos_token_id=None))


def fine_tuner(folder, held_out, formatting_func=None, **more):
    return trl.SFTTrainer(
        llama(),
        trl.SFTConfig(**arguments(folder, **more)),
        train_dataset=table(text=texts(16, 0)),
        eval_dataset=held_out,
        processing_class=tokenizer(),
        formatting_func=formatting_func,
    )


def prepared(trainer, data):
    return TrainerData(trainer, trainer.get_train_dataloader()).like_training(data, "held_out")


def test_trl_takes_text_as_held_out_data_and_trains_as_without_it(tmp_path):
    def fit(watched):
        seed_all(0)
        held_out = table(text=texts(16, 1))
        trainer = fine_tuner(tmp_path, held_out, max_length=6)
        control = [{"text": text} for text in texts(16, 2)]
        callback = transformers.GradgapCallback(trainer, held_out=held_out, control=control)
        if watched:
            trainer.add_callback(callback)
        trainer.train()
        return trainer, callback, snapshot(trainer.model)

    trainer, callback, state = fit(watched=True)
    assert state == fit(watched=False)[2]
    with torch.no_grad():
        rows = [torch.tensor([ids]) for ids in trainer.eval_dataset["input_ids"]]
        logits = torch.cat([trainer.model(ids).logits[0, :-1] for ids in rows])
    loss = F.cross_entropy(logits, torch.cat([ids[0, 1:] for ids in rows]))
    assert callback.run.probes[-1].losses["held_out"] == pytest.approx(loss.item(), rel=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"packing": True, "packing_strategy": "wrapped", "max_length": 12},
        {"formatting_func": lambda row: "a b " + row["text"]},
    ],
    ids=["packing", "formatting"],
)
def test_text_and_the_trainers_own_eval_set_give_the_same_tokens(settings, tmp_path):
    held_out = table(text=texts(16, 1))
    trainer = fine_tuner(tmp_path, held_out, **settings)
    found = prepared(trainer, {"text": held_out, "tokens": trainer.eval_dataset})
    for loader in found.values():
        assert list(loader.dataset["input_ids"]) == list(trainer.eval_dataset["input_ids"])


def test_ids_follow_their_rows_when_trl_shuffles_and_drops_some(tmp_path):
    trainer = fine_tuner(
        tmp_path, None, max_length=6, shuffle_dataset=True, completion_only_loss=True
    )
    prompts = [f"{word} " * (9 if word in "ab" else 2) for word in WORDS[2:]]
    held_out = table(prompt=prompts, completion=["a b"] * len(prompts))
    found = prepared(trainer, gradgap.Clustered(held_out, WORDS[2:]))
    assert sorted(found.ids) == WORDS[4:]
    assert found.ids == [WORDS[ids[0]] for ids in found.data.dataset["input_ids"]]


def test_preference_pairs_are_tokenized_too(tmp_path):
    pairs = table(chosen=texts(16, 0), rejected=texts(16, 1))
    trainer = trl.DPOTrainer(
        llama(),
        llama(),
        trl.DPOConfig(**arguments(tmp_path)),
        train_dataset=pairs.add_column("prompt", ["a b "] * 16),
        processing_class=tokenizer(),
    )
    found = prepared(trainer, pairs.add_column("prompt", ["a b "] * 16)).dataset
    assert list(found["chosen_ids"]) == list(trainer.train_dataset["chosen_ids"])
    with pytest.raises(gradgap.GradgapError, match=r"prepared held_out.*form of its train_dataset"):
        prepared(trainer, table(text=texts(16, 0)))


def scored_pairs(rows, seed):
    scores = [row / rows for row in range(rows)]
    return table(first=texts(rows, seed), second=texts(rows, seed + 1), score=scores)


def embedder(folder, **more):
    """A trainer with two data sets, each with a loss of its own."""
    hf.BertModel(hf.BertConfig(**SIZES)).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    model = st.SentenceTransformer(str(folder), device="cpu")
    negated = CosineSimilarityLoss(model, cos_score_transformation=torch.neg)
    return st.SentenceTransformerTrainer(
        model,
        st.SentenceTransformerTrainingArguments(**arguments(folder, **more)),
        train_dataset={"like": scored_pairs(8, 0), "unlike": scored_pairs(24, 2)},
        loss={"like": CosineSimilarityLoss(model), "unlike": negated},
    )


def test_each_data_set_of_sentence_transformers_keeps_its_own_loss(tmp_path):
    def total(pairs, sign):
        vectors = [
            model.encode(list(pairs[c]), convert_to_tensor=True) for c in ("first", "second")
        ]
        errors = sign * F.cosine_similarity(*vectors) - torch.tensor(list(pairs["score"]))
        return errors.square().sum().item()

    trainer, held_out = embedder(tmp_path), {"unlike": scored_pairs(16, 4)}
    callback = transformers.GradgapCallback(trainer, held_out=held_out, samples="all")
    trainer.add_callback(callback)
    trainer.train()
    model = trainer.model
    expected = {
        "train": (total(scored_pairs(8, 0), 1) + total(scored_pairs(24, 2), -1)) / 32,
        "held_out": total(scored_pairs(16, 4), -1) / 16,
    }
    assert callback.run.probes[-1].losses == pytest.approx(expected, rel=1e-4)
    assert "dataset_name" not in held_out["unlike"][0]


def test_data_sets_that_take_turns_count_equally(tmp_path):
    trainer = embedder(
        tmp_path, multi_dataset_batch_sampler="round_robin", batch_sampler="no_duplicates"
    )
    loader = TrainerData(trainer, trainer.get_train_dataloader()).training_loader()
    rows = as_rows(loader, "train", seed=0)
    assert rows.weights.tolist() == pytest.approx([2] * 8 + [2 / 3] * 24)
    assert rows.parts[0].buckets.tolist() == [0] * 8 + [8] * 24
