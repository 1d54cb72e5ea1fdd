"""Several probes as one, for a cosine that single probes are too noisy to give."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gradgap._evidence import BLOCKS, Evidence, Floats, Sample


def is_reliable(probe: Evidence) -> bool:
    return all(sample.reliable for sample in probe.samples.values())


def usable(probes: Sequence[Evidence]) -> Sequence[Evidence]:
    """The probes to pool: the reliable ones, or all if there is none."""
    return [probe for probe in probes if is_reliable(probe)] or probes


def pool(probes: Sequence[Evidence]) -> Evidence:
    """The evidence about each data set's gradients at all these steps, laid end to end.

    Only cosines mean anything afterwards, since each data set has been scaled on its own.
    """
    probes = usable(probes)
    grams = np.array([probe.gram for probe in probes])
    return _pooled(probes, grams, _scales(grams))


def pool_layers(probes: Sequence[Evidence]) -> tuple[Evidence, dict[str, Evidence]]:
    """The whole model and each layer, all scaled as the whole is, so that the layers add up to it.

    A layer that is frozen in some probes has no gradient in them.
    """
    probes = usable(probes)
    grams = np.array([probe.gram for probe in probes])
    scales, frozen = _scales(grams), np.zeros_like(grams[0])
    layers = {
        name: _pooled(probes, np.array([p.layers.get(name, frozen) for p in probes]), scales)
        for name in dict.fromkeys(name for probe in probes for name in probe.layers)
    }
    return _pooled(probes, grams, scales), layers


def _pooled(probes: Sequence[Evidence], grams: Floats, scales: Floats) -> Evidence:
    """Overwrites ``grams``."""
    scale = np.repeat(scales, BLOCKS, axis=1)
    grams *= scale[:, :, None]
    grams *= scale[:, None]
    samples = {name: _sample([p.samples[name] for p in probes]) for name in probes[0].samples}
    return Evidence(samples, grams.sum(axis=0), contrast=None, sketch=_sketch(probes, grams))


def _sample(samples: Sequence[Sample]) -> Sample:
    """One data set's, over several probes. It is known no better than in the least of them."""
    return replace(
        min(samples, key=lambda sample: float(sample.drawn.sum())),
        counts=np.mean([sample.counts for sample in samples], axis=0),
        random=any(sample.random for sample in samples),
        reliable=all(sample.reliable for sample in samples),
    )


def scales(probe: Evidence) -> Floats:
    """Per data set, 1 / its chunks' root mean square norm.

    Gradients shrink and grow by orders of magnitude in a run. Unscaled, a few probes would count.
    """
    found: Floats = _scales(probe.gram[None])[0]
    return found


def _scales(grams: Floats) -> Floats:
    norms = np.sqrt(np.einsum("pii->pi", grams).reshape(len(grams), -1, BLOCKS).mean(axis=2))
    return 1 / np.where(norms > 0, norms, 1.0)


def _sketch(probes: Sequence[Evidence], grams: Floats) -> float | None:
    """The length of one sketch that errs as much as these together, whose maps are independent.

    Each errs in proportion to its data sets' squared norms. The worst data set sets the length.
    """
    variances = np.array([1 / probe.sketch if probe.sketch else 0.0 for probe in probes])
    sets = grams.shape[1] // BLOCKS
    squares = np.einsum("paiaj->pa", grams.reshape(-1, sets, BLOCKS, sets, BLOCKS))
    errors = (variances[:, None] * squares**2).sum(axis=0)
    if not errors.any():
        return None
    return float((squares.sum(axis=0)[errors > 0] ** 2 / errors[errors > 0]).min())
