"""Several probes as one, for a cosine that single probes are too noisy to give."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gradgap._evidence import BLOCKS, Evidence, Floats


def pool(probes: Sequence[Evidence]) -> Evidence:
    """The evidence about each data set's gradients at all these steps, laid end to end.

    Only cosines mean anything afterwards, since each data set has been scaled on its own.
    """
    gram = np.zeros_like(probes[0].gram)
    for probe in probes:
        scale = np.repeat(scales(probe), BLOCKS)
        gram += probe.gram * scale[:, None] * scale
    samples = {
        name: replace(sample, counts=np.mean([p.samples[name].counts for p in probes], axis=0))
        for name, sample in probes[0].samples.items()
    }
    return Evidence(samples, gram, contrast=None)


def scales(probe: Evidence) -> Floats:
    """Per data set, 1 / its chunks' root mean square norm.

    Gradients shrink and grow by orders of magnitude in a run. Unscaled, a few probes would count.
    """
    norms = np.sqrt(np.diag(probe.gram).reshape(-1, BLOCKS).mean(axis=1))
    return 1 / np.where(norms > 0, norms, 1.0)
