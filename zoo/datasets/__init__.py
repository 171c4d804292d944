"""Data as `tf.data` pipelines, for anyone's `fit`."""

from zoo.datasets.augmentation import RandomAffine, RandomJitter
from zoo.datasets.pipelines import in_order, load, repeated, shuffled

__all__ = ["RandomAffine", "RandomJitter", "in_order", "load", "repeated", "shuffled"]
