"""Every recipe builds and trains, on small made-up data in the shape of the real data."""

import gzip
import json
from itertools import product

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from gradgap._paper.data import amazon, cfq, fashion, image_cache, nico, scan
from gradgap._paper.data.pairs import Pairs
from gradgap._paper.experiments import data_sets, models
from gradgap._paper.experiments.recipes import BY_NAME, PAPER
from gradgap._paper.reproduce.folder import OutputFolder
from gradgap._paper.reproduce.plan import Plan, forget_loaded_data
from gradgap._paper.reproduce.request import Request
from gradgap._training.loop import train

EXAMPLES = [
    (f"{opening} {' '.join(f'M{k}' for k in range(entities))} {n}", f"SELECT {n} {entities}")
    for opening, entities, n in product(["Did", "Was", "Were", "What", "Who"], range(6), range(6))
]


@pytest.fixture(scope="module")
def manual_downloads(tmp_path_factory):
    """A folder with a little of NICO++, CelebA and Amazon reviews, in their owners' layouts."""
    folder = tmp_path_factory.mktemp("data")
    rng = np.random.default_rng(0)

    def write_photo(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(9, 7, 3), dtype=np.uint8)).save(path)

    for place, kind, n in product(nico.BACKGROUNDS, ["cat", "owl", "corn", "bus", "hat"], range(6)):
        write_photo(folder / "NICO_DG" / place / kind / f"{n}.jpg")
    table = ["image_id,Blond_Hair,Male"]
    for n, (blond, male, _) in enumerate(product((1, -1), (1, -1), range(30))):
        write_photo(folder / "img_align_celeba" / f"{n}.jpg")
        table.append(f"{n}.jpg,{blond},{male}")
    (folder / "list_attr_celeba.csv").write_text("\n".join(table))
    for category in amazon.CATEGORIES:
        reviews = [{"overall": 1.0 + n % 5, "reviewText": f"Good, {n} times."} for n in range(30)]
        with gzip.open(folder / f"{category}_5.json.gz", "wt") as file:
            file.writelines(f"{json.dumps(review)}\n" for review in reviews)
    return folder


@pytest.fixture(autouse=True)
def _small_data_and_resnet(monkeypatch):
    """The readers and ResNet-50's real shape have tests of their own."""
    images = np.random.default_rng(0).integers(256, size=(200, 28, 28), dtype=np.uint8)
    monkeypatch.setattr(fashion, "read", lambda _: (images, np.arange(200) % 10))
    monkeypatch.setattr(scan, "read", lambda *_: Pairs(EXAMPLES[20:], EXAMPLES[:20], True))
    monkeypatch.setattr(nico, "IMAGES", 150)
    monkeypatch.setattr(amazon, "MAX_TOKENS", 8)
    monkeypatch.setattr(image_cache, "SIDE", 16)
    use_cfq(monkeypatch, complete_splits=["mcd1"])

    real_model = transformers.ResNetModel

    def shallow_resnet(config):
        config.depths = [1, 1]
        config.hidden_sizes = [16, 16]
        body = real_model(config)
        body.pooler = torch.nn.AdaptiveAvgPool2d((16, 8))  # 16 × 16 × 8 = ResNet-50's 2,048
        return body

    monkeypatch.setattr(transformers, "ResNetModel", shallow_resnet)


def use_cfq(monkeypatch, complete_splits):
    def read(_data_dir, split):
        return Pairs(EXAMPLES[20:], EXAMPLES[:20], complete=split in complete_splits)

    monkeypatch.setattr(cfq, "read", read)


@pytest.mark.parametrize("name", BY_NAME)
def test_a_recipes_model_takes_a_step_on_its_data(name, manual_downloads, monkeypatch):
    if "partial" not in name:
        use_cfq(monkeypatch, complete_splits=cfq.SPLITS)
    recipe = BY_NAME[name]
    corpus = data_sets.load(recipe.data.name, manual_downloads)
    model = models.build(recipe.model, corpus, recipe.setting("quick", {"layers": 1}).layers)
    batch = corpus.batch([0, 1])

    train(model, corpus.objective.loss_fn, torch.optim.SGD(model.parameters(), 0.001), [batch])
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert any(parameter.grad.any() for parameter in model.parameters())


@pytest.mark.usefixtures("blank_figures", "no_outliers")
def test_every_model_is_probed_without_a_warning(reproduce, manual_downloads):
    # The fully connected network is the one that the command's own tests run.
    names = ["nico-resnet", "nico-vit", "amazon-lstm", "amazon-transformer", "celeba-cnn"]
    names += ["cfq-mcd1-lstm", "cfq-mcd1-transformer"]
    status, result, _ = reproduce(
        *names, "--data-dir", manual_downloads, "--set=mode=eval", steps=1
    )
    assert (status, result["stand_ins"]) == (0, {})
    assert [experiment["name"] for experiment in result["experiments"]] == names
    for experiment in result["experiments"]:
        runs = experiment["splits"]["paper"]
        assert (runs["steps"], runs["probes"], runs["failed_probes"]) == (1, 2, 0)
        # A loss that is no mean, or rows that two data sets share, would be noted.
        assert not runs["notes"]


def test_where_only_public_data_is_at_hand_thirteen_of_the_nineteen_get_a_stand_in(tmp_path):
    request = Request.of(None, "quick", None, "paper", [], "cpu")
    plan = Plan(request, OutputFolder(tmp_path, request.fingerprint()), tmp_path)
    forget_loaded_data()
    stand_ins = {recipe.name: recipe.stand_in.name for recipe in PAPER if recipe.stand_in}
    assert (plan.stand_ins, plan.without_data) == (stand_ins, {})
    expected = [stand_ins.get(recipe.name, recipe.name) for recipe in PAPER]
    assert [job.recipe.name for job in plan.pending.values()] == expected
