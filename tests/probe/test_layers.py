"""Results per layer, against plain autograd; and which parameters make a layer."""

import pytest
import torch
from torch import nn

import gradgap
from gradgap import GradgapError
from gradgap._probe.layers import Layering

import samples
from oracles import assert_true_layers, sketching, true_layers


def top(name):
    return name.split(".")[0]


def names(model, option=None):
    return list(dict.fromkeys(Layering(model, option).of_trainable()))


def holder(**children):
    module = nn.Module()
    for name, child in children.items():
        setattr(module, name, child)
    return module


def stack(count):
    return nn.ModuleList(nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1)) for _ in range(count))


@pytest.mark.parametrize("sketch", [None, 32])
@pytest.mark.parametrize("batch_size", [5, 64])
@pytest.mark.parametrize(
    ("option", "layer_of"),
    [
        (None, top),
        (2, str),
        ({"biases": "*.bias"}, lambda name: "biases" if "bias" in name else "(other)"),
    ],
)
def test_each_layer_is_exact_on_all_rows(option, layer_of, batch_size, sketch):
    model, data = samples.network(), samples.data_sets()
    with sketching(sketch):
        found = gradgap.measure(
            model, samples.loss_fn, **data, samples="all", layers=option, batch_size=batch_size
        )
    assert_true_layers(found, true_layers(model, samples.loss_fn, data, layer_of))
    layers = found.layers.values()
    assert sum(layer.disagreement for layer in layers) == pytest.approx(1 - found.cosine.value)
    assert sum(layer.share for layer in layers) == pytest.approx(1)


def test_a_sampled_layer_is_measured_as_if_the_others_were_frozen():
    model, data = samples.network(), samples.data_sets(900, 700, 500)
    whole = gradgap.measure(model, samples.loss_fn, **data, samples=256)
    model[0].requires_grad_(False)
    alone = gradgap.measure(model, samples.loss_fn, **data, samples=256)
    assert list(alone.layers) == ["2"]
    assert vars(whole.layers["2"].cosine) == pytest.approx(vars(alone.cosine))
    assert vars(whole.layers["2"].control_cosine) == pytest.approx(vars(alone.control_cosine))


def test_sketched_layers_are_near_the_whole_ones_and_short_ones_are_not_sketched():
    model = nn.Sequential(nn.Linear(6, 150), nn.Linear(150, 150), nn.Linear(150, 3)).double()
    data = samples.data_sets(900, 700, 500)
    whole = gradgap.measure(model, samples.loss_fn, **data, samples=256).layers
    with sketching(4096):
        sketched = gradgap.measure(model, samples.loss_fn, **data, samples=256).layers
    errors = {name: abs(whole[name].cosine.value - sketched[name].cosine.value) for name in whole}
    assert max(errors["0"], errors["2"]) < 1e-9 < errors["1"] < 0.06


def test_layers_take_no_further_pass_and_change_no_number():
    model, data, found = samples.network(), samples.data_sets(), []
    for option in (0, 2):
        calls = []
        handle = model.register_forward_hook(lambda *_, calls=calls: calls.append(1))
        result = gradgap.measure(model, samples.loss_fn, **data, samples=40, layers=option)
        handle.remove()
        found.append((len(result.layers), len(calls), result.p_value, result.cosine.value))
    assert [found[0][0], found[1][0]] == [0, 4]
    assert found[0][1:] == pytest.approx(found[1][1:])


def test_there_is_no_share_of_no_disagreement():
    model, data = samples.network(), samples.columns(40)
    with pytest.warns(gradgap.GradgapWarning):
        found = gradgap.measure(model, samples.loss_fn, train=data, held_out=data)
    assert [layer.share for layer in found.layers.values()] == [None, None]


def test_a_layer_with_no_gradient_has_no_cosine_and_comes_last():
    model = holder(idle=nn.Linear(2, 2).double(), used=samples.network())
    found = gradgap.measure(model, lambda m, b: samples.loss_fn(m.used, b), **samples.data_sets())
    assert list(found.layers) == ["used", "idle"]
    assert (found.layers["idle"].cosine.value, found.layers["idle"].share) == (None, 0)


def test_a_run_pools_a_layer_that_is_unfrozen_on_the_way():
    model, data = samples.network(), samples.data_sets()
    model[0].requires_grad_(False)
    with gradgap.Monitor(model, samples.loss_fn, **data, every=1) as monitor:
        model.requires_grad_(True)
        last = monitor.step()
    run = monitor.run
    assert run.layers["0"].cosine.value == pytest.approx(last.layers["0"].cosine.value)
    total = sum(layer.disagreement for layer in run.layers.values())
    assert total == pytest.approx(1 - run.cosine.value)


def test_the_default_is_the_top_level_with_lone_children_and_lists_opened():
    net = samples.network()
    assert names(nn.Linear(1, 1)) == ["weight", "bias"]
    assert names(holder(only=nn.Linear(1, 1))) == ["only"]
    assert names(holder(encoder=net, head=nn.Linear(1, 1))) == ["encoder", "head"]
    assert names(holder(outer=holder(inner=net))) == ["outer.inner.0", "outer.inner.2"]
    model = holder(body=holder(embed=nn.Embedding(2, 2), h=stack(2)), head=nn.Linear(1, 1))
    assert names(model) == ["body.embed", "body.h.0", "body.h.1", "head"]
    assert names(holder(_orig_mod=model)) == names(model)


def test_more_than_32_blocks_are_joined_with_their_neighbours():
    found = names(holder(h=stack(48)))
    assert (len(found), found[:2], found[-1]) == (32, ["h.0", "h.1 to h.2"], "h.46 to h.47")


def test_a_pattern_fits_a_module_and_not_a_longer_name():
    layers = Layering(holder(h=stack(11)), {"one": "h.1", "ends": ["h.0", "h.10"]}).of_trainable()
    assert [layers.count(name) for name in ("one", "ends", "(other)")] == [4, 8, 32]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        *((bad, "Pass a depth") for bad in (-1, True, 1.5, "h", ["h"], {}, {"a": 1}, {"a": []})),
        ({"a": r"h\.\d+"}, "fits no parameter.*'h.0.0.weight'.*not a regular expression"),
        ({"all": "*", "first": "h.0"}, "'first'.*narrower pattern first"),
        (4, "280 layers, and at most 256"),
    ],
)
def test_a_bad_option_is_refused(option, message):
    with pytest.raises(GradgapError, match=message):
        gradgap.measure(holder(h=stack(70)), torch.sum, **samples.data_sets(), layers=option)


def test_a_pattern_may_name_a_tied_parameter_beside_its_twin():
    model = holder(embed=nn.Embedding(2, 2), body=nn.Linear(2, 2), head=nn.Linear(2, 2, bias=False))
    model.head.weight = model.embed.weight
    assert names(model, {"ends": ["embed", "head"]}) == ["ends", "(other)"]


def test_a_run_is_resumed_only_with_its_own_layers(tmp_path):
    def watch(**options):
        gradgap.Monitor(model, samples.loss_fn, **data, out=tmp_path, **options).close()

    model, data = samples.network(), samples.data_sets()
    watch(layers=0)
    watch(layers={"first": "0"}, resume_step=1)
    watch(layers={"first": "0"}, resume_step=2)
    with pytest.raises(GradgapError, match=r'has layers {"first": .*the same layers'):
        watch(resume_step=3)
