"""Input layers, and Keras's own with faster kernels for training on a CPU, which otherwise run the stock operations."""

from zoo.layers.adapters import ChannelConversion, FeatureScaling, OutputScaling
from zoo.layers.batch_norm import BatchNormalization
from zoo.layers.byte_scaling import ByteScaling
from zoo.layers.centering import Centering
from zoo.layers.convolution import Conv2D
from zoo.layers.dense import Dense
from zoo.layers.dropout import Dropout
from zoo.layers.ensemble import MemberMean, Members
from zoo.layers.piecewise_linear import PiecewiseLinear
from zoo.layers.soft_clip import SoftClip
from zoo.layers.stray_filter import StrayFilter

__all__ = [
    "BatchNormalization",
    "ByteScaling",
    "Centering",
    "ChannelConversion",
    "Conv2D",
    "Dense",
    "Dropout",
    "FeatureScaling",
    "MemberMean",
    "Members",
    "OutputScaling",
    "PiecewiseLinear",
    "SoftClip",
    "StrayFilter",
]
