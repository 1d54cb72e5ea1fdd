"""Pools several probes into one piece of evidence, where a single probe's cosine is too noisy.

Pooling treats a data set's gradients at all the steps as one long vector, whose Gram matrix is the
sum of the probes'. Gradients shrink and grow by orders of magnitude in a run, so each is scaled
first. Otherwise a few probes would outweigh the rest.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gradgap._evidence import BLOCKS, Evidence, Floats, Sample


def is_reliable(probe: Evidence) -> bool:
    """Return whether every data set's chunks can show the error of its gradient."""
    return all(sample.reliable for sample in probe.samples.values())


def usable(probes: Sequence[Evidence]) -> Sequence[Evidence]:
    """Return the probes to pool: the reliable ones, or all of them if none is reliable."""
    return [probe for probe in probes if is_reliable(probe)] or probes


def pool(probes: Sequence[Evidence]) -> Evidence:
    """Pool the whole model's evidence.

    Only cosines mean anything afterwards, since each data set has been scaled on its own.
    """
    probes = usable(probes)
    if len(probes) == 1:
        return probes[0]
    grams = np.array([probe.gram for probe in probes])
    return _pooled(probes, _pooled_samples(probes), grams, _scales(grams))


def pool_layers(probes: Sequence[Evidence]) -> tuple[Evidence, dict[str, Evidence]]:
    """Pool the whole model and each layer. All are scaled alike, so the layers add up to the whole.

    A layer that is frozen in some probes has a gradient of zero in them. A single probe is
    returned as it is, unscaled.
    """
    probes = usable(probes)
    if len(probes) == 1:
        (only,) = probes
        layers = {
            name: Evidence(only.samples, gram, contrast=None, sketch=only.sketch)
            for name, gram in only.layers.items()
        }
        return only, layers
    samples = _pooled_samples(probes)
    grams = np.array([probe.gram for probe in probes])
    scales = _scales(grams)
    frozen = np.zeros_like(grams[0])
    layers = {}
    for name in dict.fromkeys(name for probe in probes for name in probe.layers):
        layer_grams = np.array([probe.layers.get(name, frozen) for probe in probes])
        layers[name] = _pooled(probes, samples, layer_grams, scales)
    return _pooled(probes, samples, grams, scales), layers


def scales(probe: Evidence) -> Floats:
    """Return the factor by which pooling scales each data set: 1 / its chunks' RMS norm."""
    factors: Floats = _scales(probe.gram[None])[0]
    return factors


def _scales(grams: Floats) -> Floats:
    squared_norms = grams.diagonal(axis1=1, axis2=2).reshape(len(grams), -1, BLOCKS)
    norms = np.sqrt(squared_norms.mean(axis=2))
    return 1 / np.where(norms > 0, norms, 1.0)


def _pooled(
    probes: Sequence[Evidence], samples: dict[str, Sample], grams: Floats, scales: Floats
) -> Evidence:
    """Scale the probes' Gram matrices and add them up. To save memory, it overwrites ``grams``."""
    per_chunk = scales.repeat(BLOCKS, axis=1)
    grams *= per_chunk[:, :, None]
    grams *= per_chunk[:, None]
    return Evidence(samples, grams.sum(axis=0), contrast=None, sketch=_sketch_length(probes, grams))


def _pooled_samples(probes: Sequence[Evidence]) -> dict[str, Sample]:
    """Return one ``Sample`` per data set, with the rows of the probe that drew the fewest."""
    pooled = {}
    for name in probes[0].samples:
        samples = [probe.samples[name] for probe in probes]
        smallest = np.array([sample.drawn for sample in samples]).sum(axis=1).argmin()
        pooled[name] = replace(
            samples[smallest],
            counts=np.mean([sample.counts for sample in samples], axis=0),
            random=any(sample.random for sample in samples),
            reliable=all(sample.reliable for sample in samples),
        )
    return pooled


def _sketch_length(probes: Sequence[Evidence], grams: Floats) -> float | None:
    """The length of one sketch that has the same error as the probes' independent sketches.

    Each one's error is in proportion to a data set's squared norm. The data set with the largest
    error sets the length.
    """
    lengths = [probe.sketch or np.inf for probe in probes]
    if min(lengths) == np.inf:
        return None
    data_sets = grams.shape[1] // BLOCKS
    by_data_set = grams.reshape(-1, data_sets, BLOCKS, data_sets, BLOCKS)
    squared_norms = np.einsum("paiaj->pa", by_data_set)
    variances = (squared_norms**2 / np.array(lengths)[:, None]).sum(axis=0)
    noisy = variances > 0
    if not noisy.any():
        return None
    return float((squared_norms.sum(axis=0)[noisy] ** 2 / variances[noisy]).min())
