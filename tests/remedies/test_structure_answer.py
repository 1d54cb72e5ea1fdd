"""Who breaks the requirement, what is never a silent pass, and how that is shown."""

import dataclasses
import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

import gradgap


def pairs():
    """Each factor's levels are all seen, and the held-out pairs are not."""
    levels = torch.cartesian_prod(torch.arange(4.0), torch.arange(4.0))
    seen = (levels[:, 1] - levels[:, 0]) % 4 < 2
    return {"train": levels[seen].repeat(3, 1), "held_out": levels[~seen], "control": levels[seen]}


class Branches(nn.Module):
    """Meets the requirement, unless ``more`` spoils it."""

    def __init__(self, more=lambda *_: None, **extras):
        super().__init__()
        self.branches = nn.ModuleList([nn.Linear(1, 2), nn.Linear(1, 2)])
        self.more = more
        for name, extra in extras.items():
            setattr(self, name, extra)

    def forward(self, x):
        self.more(self, x)
        return self.branches[0](x[:, :1]) + self.branches[1](x[:, 1:])


def check(model, loss_fn=lambda model, x: model(x), **changes):
    return gradgap.check_structure(model, loss_fn, **{**pairs(), **changes})


def test_a_module_without_parameters_meets_it_through_its_children():
    found = check(Branches())
    assert (found.meets, found.breaking, found.unjudged) == (True, (), ())
    assert [m.seen for m in found.modules.values()] == [False, None, True, True]
    assert all(m.meets for m in found.modules.values())


@pytest.mark.parametrize("frozen", [False, True])
def test_a_joint_layer_breaks_it(frozen):
    model = Branches(lambda m, x: m.joint(x), joint=nn.Sequential(nn.Linear(2, 1)))
    found = check(model.requires_grad_(not frozen))
    assert (found.meets, found.breaking) == (False, ("joint.0",))
    assert [name for name, m in found.modules.items() if not m.meets] == ["", "joint", "joint.0"]


def test_a_seen_module_covers_what_runs_inside_it_and_nothing_else():
    model = nn.Sequential(nn.Linear(1, 2), nn.Linear(2, 1))
    assert check(model, lambda m, x: m(x[:, :1])).meets
    found = check(model, lambda m, x: [m(x[:, :1]), m[1](x)])
    assert found.modules[""].seen
    assert (found.meets, found.breaking) == (False, ("1",))


def test_a_module_whose_inputs_all_lie_far_apart_does_not_cover_new_words():
    model = nn.Sequential(nn.Embedding(60, 2))
    data = {name: torch.randint(30, (50, 20)) for name in ("train", "held_out", "control")}
    assert check(model, **data).meets
    found = check(model, **{**data, "held_out": data["held_out"] + 30})
    assert found.modules[""].ratio < 1.25
    assert (found.meets, found.breaking) == (False, ("0",))


def test_a_seen_module_whose_inputs_lie_far_apart_does_not_cover_a_clearly_unseen_part():
    data = {name: torch.randn(300, 12) for name in ("train", "held_out", "control")}
    for name, rows in data.items():
        rows[:, 0] = rows[:, 0].sign() + 0.1 * (name == "held_out")
    model = Branches()
    model.branches[1] = nn.Linear(11, 2)
    found = check(model, **data)
    assert found.modules[""].seen
    assert found.breaking == ("branches.0",)


def test_a_module_whose_inputs_lie_near_covers_a_part_that_magnifies_the_difference():
    model = Branches(lambda m, x: m.fine(1e4 * x[:, :1] % 1), fine=nn.Linear(1, 1))
    seen = pairs()["control"].double()
    found = check(model.double(), train=seen.repeat(3, 1), control=seen, held_out=seen + 5e-5)
    assert (found.meets, found.modules["fine"].meets) == (True, False)
    assert "covered by a parent" in str(found)


def test_loss_fn_may_call_the_parts_itself():
    found = check(Branches(), lambda m, x: [m.branches[i](x[:, i, None]) for i in (0, 1)])
    assert found.meets
    assert found.modules[""].ratio is None


@pytest.mark.parametrize(
    ("more", "extras"),
    [
        (lambda m, x: x @ m.branches[0].weight, {}),
        (lambda m, x: x @ m.branches[0].weight.T.tanh().T, {}),
        (lambda m, x: F.linear(x, m.lent.weight, m.lent.bias), {"lent": nn.Linear(2, 1)}),
        (lambda m, x: x * m.listed[0], {"listed": nn.ParameterList([torch.ones(2)])}),
        (lambda m, x: x * m.own, {"own": nn.Parameter(torch.ones(()))}),
    ],
)
def test_a_parent_that_applies_parameters_itself_is_judged_for_it(more, extras):
    found = check(Branches(more, **extras))
    assert (found.meets, found.breaking, found.unjudged) == (False, ("",), ())


def test_attention_answers_for_its_output_projection():
    attention = nn.MultiheadAttention(2, 1, batch_first=True)
    found = check(attention, lambda m, x: m(*[x[:, None]] * 3))
    assert (found.breaking, found.unjudged) == (("",), ())
    assert not found.modules["out_proj"].meets
    assert found.modules["out_proj"].note == "its parameters are applied by the model"
    assert check(attention, lambda m, x: m(*[x[:, None, [0, 0]]] * 3)).modules["out_proj"].meets


def test_a_layer_whose_weight_is_computed_by_a_child_still_breaks_it():
    assert check(parametrizations.weight_norm(nn.Linear(2, 2, bias=False))).breaking == ("",)


def test_a_penalty_or_a_cast_does_not_apply_a_parameter():
    def loss_fn(model, x):
        weight = model.branches[0].weight
        x = x.to(weight) + weight.new_zeros(2)
        return model(x).sum() + sum(p.square().sum() for p in model.parameters())

    assert check(Branches(), loss_fn).meets


def novel(x):
    return (x[:, 1] - x[:, 0]) % 4 >= 2


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (lambda m, x: None, "never called"),
        (lambda m, x: m.extra(x / 0, x), "NaN or infinity"),
        (lambda m, x: m.extra(x[~novel(x)], x[~novel(x)]) if not novel(x).all() else 0, "fewer"),
        (lambda m, x: torch.vmap(m.extra)(x, x), "reading its input raised"),
    ],
)
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_a_module_that_cannot_be_judged_is_no_pass(more, cause):
    found = check(Branches(more, extra=nn.Bilinear(2, 2, 1)))
    assert (found.meets, found.breaking, found.unjudged) == (False, (), ("extra",))
    extra = found.modules["extra"]
    assert (extra.ratio, extra.seen, extra.meets) == (None, None, False)
    assert cause in extra.note
    assert "NOT JUDGED" in str(found)
    assert "not shown to meet" in str(found)


def test_an_input_that_cannot_be_read_leaves_the_answer_to_the_children():
    class Boxed(Branches):
        def forward(self, rows):
            return super().forward(torch.stack(list(rows)))

    found = check(Boxed(), lambda m, x: m(iter(x)))
    assert found.meets
    assert "cannot be compared" in found.modules[""].note
    assert check(Boxed(own=nn.Parameter(torch.ones(1))), lambda m, x: m(iter(x))).unjudged == ("",)


def test_parameters_that_loss_fn_applies_are_not_judged():
    found = check(Branches(), lambda m, x: m(x) + x @ m.branches[1].weight)
    assert (found.meets, found.unjudged) == (False, ("branches.1",))


def test_a_module_that_only_held_out_rows_reach_breaks_it():
    found = check(Branches(lambda m, x: m.extra(x[novel(x)]), extra=nn.Linear(2, 1)))
    assert found.breaking == ("extra",)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["modules"]["extra"] == {
        "kind": "Linear",
        "ratio": "inf",
        "seen": False,
        "meets": False,
        "note": "no training row reaches it",
    }


@pytest.mark.filterwarnings("ignore:`torch.jit.")
def test_a_scripted_module_is_judged_as_a_whole():
    joint = torch.jit.script(nn.Sequential(nn.Linear(2, 1)))
    found = check(Branches(lambda m, x: m.joint(x), joint=joint))
    assert (found.breaking, found.unjudged) == (("joint",), ())
    assert isinstance(joint.forward, torch.ScriptMethod)


@pytest.mark.filterwarnings("ignore:.*rows in common")
def test_a_ratio_that_hangs_on_the_sample_says_so():
    half = torch.cat([pairs()["held_out"], pairs()["control"][:7]])
    assert "sampling error" in check(nn.Linear(2, 1), held_out=half).modules[""].note
    assert check(nn.Linear(2, 1)).modules[""].note is None


def test_a_control_that_is_training_data_is_warned_of():
    x = torch.randn(40, 2)
    with pytest.warns(gradgap.GradgapWarning, match="train and control have 20 rows in common"):
        check(nn.Linear(2, 1), train=x, control=x[:20])


def test_the_result_is_frozen_and_shows_names_as_text():
    name = "<b>$x$\x1b[2J"
    found = check(Branches(lambda m, x: getattr(m, name)(x), **{name: nn.Linear(2, 1)}))
    text, page = str(found), found._repr_html_()
    assert "\x1b" not in text + page
    assert "<b>" not in page
    assert f"{found.modules[name].ratio:,.2f}  unseen  BREAKS" in text
    assert "\n      0 (Linear) " in text
    for shown in (" ".join(text.split()), page):
        assert "does not meet the requirement" in shown
        assert "necessary, not sufficient" in shown
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.meets = True


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "net"}, "model is a str"),
        ({"model": nn.ReLU()}, "no parameters"),
        ({"model": nn.LazyLinear(1)}, "lazy parameters"),
        ({"loss_fn": 3}, "loss_fn is a int"),
        ({"loss_fn": lambda m, x: x.sum()}, "called no module"),
        ({"loss_fn": lambda m, x: m(x.T)}, "loss_fn raised RuntimeError"),
        ({"control": None}, "control is None"),
        ({"held_out": torch.ones(3, 2)}, "only 3 rows"),
        ({"samples": 2}, "samples is 2"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(gradgap.GradgapError, match=message):
        check(**{"model": nn.Linear(2, 1), **changes})
