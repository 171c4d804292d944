"""A plain Flask app that answers a picture with `model.predict`, each request in a thread of its own.

python flask_app.py MODEL.keras PORT
"""

import io
import logging
import sys
from typing import Any

import keras
import numpy as np
from flask import Flask, request
from PIL import Image


def main(path: str, port: str) -> None:
    model = keras.saving.load_model(path)
    model.predict(np.zeros((1, 28, 28, 1), "float32"), verbose=0)
    app = Flask(__name__)

    @app.post("/predict")
    def predict() -> list[dict[str, Any]]:
        picture = Image.open(io.BytesIO(request.get_data())).convert("L").resize((28, 28))
        x = np.asarray(picture, "float32")[None, ..., None] / 255
        logits = model.predict(x, verbose=0)[0]
        chances = np.exp(logits - logits.max())
        chances /= chances.sum()
        return [{"label": str(chances.argmax()), "confidence": float(chances.max()), "probabilities": chances.tolist()}]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # the zoo prints no line for each request either
    app.run(port=int(port), threaded=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
