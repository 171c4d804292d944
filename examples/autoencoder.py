"""An autoencoder, whose target is its own input. `zoo train` needs a label or a number, so this script calls `fit`.

python -m examples.autoencoder
"""

import keras
from keras import layers

from zoo import callbacks, datasets

train, validation, test = (
    split.map(lambda images, labels: (images, images)) for split in datasets.load("mnist", batch_size=250)
)
model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        layers.Flatten(),
        layers.Dense(128, activation="relu"),
        layers.Dense(32, name="code"),  # each image is compressed to 32 numbers
        layers.Dense(128, activation="relu"),
        layers.Dense(28 * 28, activation="sigmoid"),
        layers.Reshape((28, 28, 1)),
    ],
    name="autoencoder",
)
model.compile("adam", "binary_crossentropy", metrics=["mae"])
model.fit(train, validation_data=validation, epochs=3, callbacks=[callbacks.TensorBoard("logs/autoencoder")])
model.evaluate(test)
