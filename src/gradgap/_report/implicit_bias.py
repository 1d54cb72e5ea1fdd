"""The results of ``implicit_bias.blind_spot`` and ``implicit_bias.simplicity`` in words."""

from gradgap._report.card import Card
from gradgap._report.measurement import rows_drawn
from gradgap._report.numbers import number
from gradgap._results.implicit_bias import BlindSpot, Simplicity

DROPOUT_LEAVES_THE_SPAN = (
    "The span is that of the inputs in eval mode. Dropout before the layer gives it others in "
    "training, and so lets descent leave that span."
)
HALF_PRECISION = (
    "The model has 16-bit weights, whose rounding hides the span's weak directions, so the blind "
    "spot can be too large. Pass a float32 copy for a sharper value."
)

_LINEAR = (
    "The model is linear, so plain gradient descent on those rows never moves that way. Adam and "
    "weight decay do, though not by what the data says of it."
)
_LOCAL = (
    "The span is that of the sampled rows' gradients at the present weights. It moves in training "
    "and grows with the sample, so read the value only beside the control's. The two are not "
    "tested against each other."
)
_NO_GUARANTEE = "A small blind spot does not imply a small error: the model may be the wrong one."
_NO_SCALE = (
    "Lower norms and wider margins are simpler. They have no absolute scale: compare models of "
    "one shape on the same data, that fit it equally well."
)


def blind_spot_sentence(spot: BlindSpot) -> str:
    """Say how much of the held-out gradient lies outside the span of the training gradients."""
    if spot.held_out is None:
        return "The held-out gradient is zero, so it has no blind spot."
    span = "training inputs" if spot.linear else f"{spot.samples['train']:,} training gradients"
    sentence = f"{spot.held_out:.1%} of the held-out gradient lies outside the span of the {span}"
    if spot.control is not None:
        sentence += f", against {spot.control:.1%} of the control's"
    return f"{sentence}."


def blind_spot_card(spot: BlindSpot) -> Card:
    """Lay out a blind spot, with the sample that it was measured on."""
    table = [
        ("sample", rows_drawn(spot.samples, spot.rows)),
        ("span", f"{spot.rank:,} dimensions"),
    ]
    if spot.sketch:
        bias = f"which lowers each share by about {spot.rank / spot.sketch:.1%} of itself"
        table.append(("sketch", f"{spot.sketch:,} numbers per gradient, {bias}"))
    scope = _LINEAR if spot.linear else _LOCAL
    return Card(blind_spot_sentence(spot), tuple(table), (*spot.notes, scope, _NO_GUARANTEE))


def simplicity_card(result: Simplicity) -> Card:
    """Lay out the measures of simplicity. One that is undefined says why."""
    distance = "pass start= to get it"
    if result.distance_from_start is not None:
        distance = number(result.distance_from_start)
    table = [("weight norm", number(result.weight_norm)), ("distance from start", distance)]

    if result.wrong is None:
        margin = 'none for numbers; if the labels are classes, pass task="classes"'
        table.append(("normalised margin", margin))
    else:
        margin = f"least {number(result.normalised_margin)}, median {number(result.median_margin)}"
        table.append(("normalised margin", margin))
        table.append(("classed wrongly", f"{result.wrong:.1%}"))

    slope = "undefined: the outputs have no gradient in a floating-point input or embedding"
    if result.input_gradient_norm is not None:
        slope = number(result.input_gradient_norm)
    table.append(("input-gradient norm", slope))
    return Card(f"On {result.samples:,} of {result.rows:,} rows:", tuple(table), (_NO_SCALE,))
