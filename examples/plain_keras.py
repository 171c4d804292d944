"""What `python train.py mlp` does, as an ordinary Keras script. Run it with: python -m examples.plain_keras"""

import keras

from zoo import callbacks, datasets
from zoo.networks import MLP

train, validation, test = datasets.load("mnist", batch_size=100, seed=0)
model = MLP(hidden=(256, 256))
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile("adam", loss, metrics=["accuracy"], steps_per_execution=50, jit_compile=True)
model.fit(train, validation_data=validation, epochs=5, shuffle=False, callbacks=[callbacks.TensorBoard("logs/mine")])
model.evaluate(test)
