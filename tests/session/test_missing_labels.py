"""Data without labels, given to a loss that needs them."""

import pytest

import gradgap
from gradgap import GradgapError

import samples

RECIPE = "docs/recipes.md#field-data-without-labels"


def by_key(model, batch):
    return samples.loss_fn(model, (batch["x"], batch["y"]))


def like_transformers(model, batch):
    """Such a model gives no loss without labels, and raises nothing."""
    return by_key(model, batch) if "y" in batch else None


def refusal(loss_fn, **data):
    with pytest.raises(GradgapError) as caught:
        gradgap.measure(samples.network(), loss_fn, **data)
    return str(caught.value)


@pytest.mark.parametrize("form", [lambda x: x, lambda x: (x,), lambda x: {"cam": (x,)}, list])
def test_a_missing_element_points_to_the_recipe(form):
    x, y = samples.columns(40)
    message = refusal(samples.loss_fn, train=(x, y), held_out=form(x + 1))
    assert "held_out, which has 1 of the training batches' 2 elements" in message
    assert RECIPE in message


@pytest.mark.parametrize("loss_fn", [by_key, like_transformers])
def test_a_missing_key_is_named(loss_fn):
    x, y = samples.columns(40)
    message = refusal(loss_fn, train={"x": x, "y": y}, held_out={"x": x + 1})
    assert "lacks the training batches' 'y'" in message
    assert RECIPE in message


def test_another_fault_is_not_blamed_on_labels():
    x, y = samples.columns(40)
    assert RECIPE not in refusal(samples.loss_fn, train=(x, y), held_out=(x[:, :3], y))
