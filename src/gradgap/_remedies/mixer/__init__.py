"""A sampler that re-weights the training sources toward a target set."""

from gradgap._remedies.mixer.mixer import Mixer

__all__ = ["Mixer"]
