"""LeNet-5 (LeCun and others, 1998), with today's activation and pooling.

python train.py examples/lenet.py
python train.py examples/lenet.py --set width=12 activation=tanh
"""

import keras
from keras import layers


def lenet(outputs: int = 10, width: int = 6, activation: str = "relu") -> keras.Model:
    """The zoo sets `outputs` to the number of classes, and takes the input's shape from the data."""
    return keras.Sequential(
        [
            layers.Conv2D(width, 5, padding="same", activation=activation),  # (N, 28, 28, 6)
            layers.MaxPooling2D(),  # (N, 14, 14, 6)
            layers.Conv2D(16, 5, activation=activation),  # (N, 10, 10, 16)
            layers.MaxPooling2D(),  # (N, 5, 5, 16)
            layers.Flatten(),
            layers.Dense(120, activation=activation),
            layers.Dense(84, activation=activation),
            layers.Dense(outputs),  # logits: the softmax is part of the loss
        ],
        name="lenet",
    )
