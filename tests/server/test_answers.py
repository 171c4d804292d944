"""The interface gives the answers of `zoo predict`, and refuses bad input with a message."""

import base64
import io
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import zoo
from zoo import cli
from zoo.server import answers, rows

DEPOT = "<b>depot</b>"
ROW = {"sent": "2024-03-05", "weight": 2, DEPOT: "north"}


def printed(capsys, *words):
    capsys.readouterr()
    assert cli.main(["predict", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def as_form(content, field="file", filename="seven.png"):
    head = f'--edge\r\nContent-Disposition: form-data; name="{field}"; filename="{filename}"\r\n\r\n'
    return {"body": head.encode() + content + b"\r\n--edge--\r\n", "Content_Type": "multipart/form-data; boundary=edge"}


def png(image, **options):
    file = io.BytesIO()
    image.save(file, "png", **options)
    return file.getvalue()


def from_url(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


def test_a_picture_is_answered_as_the_command_answers_it_and_by_the_first_model_unless_one_is_named(
    serve, seven, capsys
):
    served = serve()
    compact, softmax = (printed(capsys, model, "seven.png") for model in ("compact", "softmax"))
    assert compact[0]["label"] == "7" and compact != softmax
    assert served.ask("/predict", **as_form(seven)) == (200, compact)
    assert served.ask("/predict?model=softmax", **as_form(seven)) == (200, softmax)
    assert served.ask("/predict", seven) == (200, [compact[0] | {"input": "body"}])
    assert served.ask("/predict", iter([seven[:99], seven[99:]])) == (200, [compact[0] | {"input": "body"}])


def test_blank_paper_is_no_digit_and_no_error(serve):
    served, blank = serve(), png(Image.new("L", (200, 200), 255))
    status, (explained,) = served.ask("/explain", blank)
    assert (status, explained["answers"][0]["label"], explained["seen"]) == (200, None, [])
    assert served.ask("/layers", blank) == (200, [])


def test_clients_at_the_same_time_each_get_their_own_answer(serve, mnist):
    served, pictures = serve(), [png(Image.fromarray(pixels[..., 0])) for pixels in mnist.test.x[:40]]
    requests = [(f"/predict?model={model}", picture) for picture in pictures for model in ("compact", "softmax")]
    with ThreadPoolExecutor(8) as clients:
        together = list(clients.map(lambda request: served.ask(*request), requests))
    assert together == [served.ask(*request) for request in requests]
    assert [answer[0]["label"] for _, answer in together[::2]] == [str(label) for label in mnist.test.y[:40]]


def test_rows_are_read_as_a_csvs_cells_are(serve, parcels, capsys):
    Path("body.csv").write_text(
        f"id;sent;weight;{DEPOT}\n7;05.03.2024;8,5 kg;north\n8;06.03.2024;1,234;NORTH\n9;;;west\n"
    )
    expected = printed(capsys, parcels, "body.csv")
    sent = [
        {"id": 7, "sent": "05.03.2024", "weight": "8,5 kg", DEPOT: "north", "other": True},
        {DEPOT: "NORTH", "Weight": 1.234, "sent": "06.03.2024", "id": "8"},
        {"id": 9, "sent": None, "weight": "", DEPOT: "west"},
    ]
    status, answered = serve(parcels).ask("/predict", sent)
    assert status == 200
    assert answered == [answer | {"input": f"body:{row}"} for row, answer in enumerate(expected, 1)]
    assert [answer["label"][:4] for answer in answered[:2]] == ["<img", "smal"]
    assert (answered[2]["id"], answered[2]["unseen"]) == ("9", [DEPOT])


def test_the_listing_describes_each_column_well_enough_to_make_a_row(serve, parcels):
    served = serve("mlp", parcels)
    digits, table = served.ask("/models")[1]
    assert (digits["name"], digits["kind"], digits["classes"]) == ("mlp", "digits", list("0123456789"))
    sent, weight, depot = table["columns"]
    assert (table["kind"], sent["type"], sent["median"][:7]) == ("table", "date", "2024-04")
    assert (weight["unit"], weight["decimal_mark"]) == ("kg", ",") and 4 < weight["median"] < 6
    assert sorted(depot["categories"]) == ["<i>south</i>", "north"]
    row = {"sent": sent["median"], "weight": weight["median"], DEPOT: "north"}
    assert served.ask(f"/predict?model={table['name']}", [row])[0] == 200


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "JSON list of rows"),
        (b"\x89PNG\r\n", "JSON list of rows"),
        (b'{"weight": 2}', "Expected `array`"),
        (b'[{"weight": "\\ud800"}]', "JSON list of rows"),
        (b'[{"weight": 1e999}]', "out of range"),
        pytest.param(b"[" * 100_000, "JSON list of rows", id="deep"),
        ([], "0 rows"),
        ([{}] * (rows.MAX_ROWS + 1), "10,001 rows"),
        (["seven.png"], "Expected `object`"),
        ([ROW | {"weight": [1]}], "got `array`"),
        ([ROW, {"sent": None, DEPOT: "north"}], "Row 2 has no column 'weight'"),
        ([ROW, ROW | {"weight": "heavy"}], "Row 2, column 'weight': 'heavy' is not a number"),
        ([ROW | {"weight": 10**40}], "too large"),
        ([ROW | {"sent": "soon"}], "is not a date"),
    ],
)
def test_bad_rows_are_refused_with_the_cause(serve, parcels, body, message):
    status, refusal = serve(parcels).ask("/predict", body)
    assert status == 400 and message in refusal["error"]


def test_bad_pictures_and_requests_are_refused_with_the_cause(serve, seven):
    served = serve()
    for expected, message, (status, refusal) in [
        (400, "is empty", served.ask("/predict", b"")),
        (400, "not an image", served.ask("/predict", b"seven.png")),
        (400, "cut short", served.ask("/predict", seven[:200])),
        (400, "takes a picture", served.ask("/predict", ["seven.png"])),
        (400, "field named 'file'", served.ask("/predict", **as_form(seven, field="photo"))),
        (400, "Cannot read the form", served.ask("/predict", seven, Content_Type="multipart/form-data")),
        (400, "Cannot read the form", served.ask("/predict", **as_form(b"") | {"body": seven})),
        (400, "no example 1", served.ask("/layers?example=1", seven)),
        (400, "cannot be '-1'", served.ask("/layers?example=-1", seven)),
        (404, "Did you mean 'compact'", served.ask("/predict?model=compac", seven)),
        (404, "POST /predict", served.ask("/nothing")),
        (405, "POST /predict", served.ask("/predict")),
    ]:
        assert (status, list(refusal)) == (expected, ["error"]) and message in refusal["error"]
    assert served.ask("/predict", seven)[0] == 200


def test_a_fault_of_the_servers_own_is_reported_and_it_goes_on(serve, seven, monkeypatch):
    served = serve()
    monkeypatch.setattr(answers, "preview", lambda *arguments: 1 / 0)
    with pytest.warns(UserWarning, match="A request failed: ZeroDivisionError"):
        assert served.ask("/preview", seven)[0] == 500
    assert served.ask("/predict", seven)[0] == 200


def test_what_the_network_saw_of_an_mnist_digit_is_that_digit(serve, mnist):
    served, pixels = serve(), mnist.test.x[0, ..., 0]
    (explained,) = served.ask("/explain", png(Image.fromarray(pixels)))[1]
    assert explained["answers"] == served.ask("/predict", png(Image.fromarray(pixels)))[1]
    np.testing.assert_array_equal([from_url(url) for url in explained["seen"]], [pixels])


def test_models_that_are_asked_together_answer_as_they_do_alone(serve, seven, copy_run, parcels):
    served, names = serve("compact", "softmax", copy_run("shades"), parcels), ["softmax", "shades", "compact"]
    *pictures, table = served.ask(f"/explain?model={'&model='.join(names)}&model={parcels}", seven)[1]
    assert [one["answers"] for one in pictures] == [served.ask(f"/predict?model={name}", seven)[1] for name in names]
    assert [from_url(one["seen"][0]).shape for one in pictures] == [(28, 28), (6, 6), (28, 28)]
    assert "JSON list of rows" in table["error"]
    assert served.ask("/explain?model=compact&model=softmax", b"words")[0] == 400


def test_a_preview_is_upright_and_small_and_has_the_full_size(serve):
    on_its_side, exif = ImageOps.expand(Image.new("L", (1500, 2000), 255), (1500, 0, 0, 0)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # a quarter turn clockwise, which brings the black half to the top
    preview = serve().ask("/preview", png(on_its_side, exif=exif))[1]
    pixels = from_url(preview["url"])
    assert (preview["width"], preview["height"], pixels.shape) == (2000, 3000, (1200, 800))
    assert pixels[:500].max() < 10 and pixels[700:].min() > 245


def test_an_mlps_activations_are_those_of_its_weights(serve, mnist):
    pixels, model = mnist.test.x[0, ..., 0], zoo.load("mlp")
    layers = {layer["name"]: layer for layer in serve("mlp").ask("/layers", png(Image.fromarray(pixels)))[1]}
    assert "flatten" not in layers and "dropout_1" not in layers
    np.testing.assert_allclose(layers["input"]["values"], [pixels / 255], atol=1e-3)
    kernel, bias = model.get_layer("hidden_2").get_weights()
    second = np.maximum(layers["hidden_1"]["values"] @ kernel + bias, 0)
    np.testing.assert_allclose(layers["hidden_2"]["values"], second[: answers.MOST_UNITS], atol=0.02)
    logits = model(pixels[None, ..., None] / 255)[0]
    np.testing.assert_allclose(list(layers.values())[-1]["values"], logits, atol=1e-3)


def test_a_convolution_gives_a_map_for_each_filter_every_time(serve, seven):
    served = serve("compact")
    layers = served.ask("/layers", seven)[1]
    convolution = next(layer for layer in layers if layer["name"] == "conv_1")
    height, width, filters = convolution["shape"]
    assert np.shape(convolution["values"]) == (filters, height, width)
    assert served.ask("/layers", seven)[1] == layers


@pytest.mark.slow
def test_a_network_that_needs_its_code_is_served_only_with_it(serve, seven, digits_file):
    Path("own.py").write_text(OWN_NETWORK)
    with pytest.warns(UserWarning, match="needs its own code"):
        zoo.train("own.py:Own", data=digits_file, steps=3, run_dir="logs/own", verbose=False)
    with pytest.warns(UserWarning, match="logs/own is left out.*--network"):
        assert "logs/own" not in serve().names()
    served = serve("logs/own", network="own.py:Own")
    assert served.ask("/predict", seven)[0] == 200
    assert [layer["name"] for layer in served.ask("/layers", seven)[1]][:2] == ["input", "scores"]


OWN_NETWORK = """
import keras
import tensorflow as tf


class Own(keras.Model):
    def __init__(self, outputs):
        super().__init__()
        self.scores = keras.layers.Dense(outputs, name="scores")

    def call(self, x):
        return self.scores(tf.reshape(tf.sin(x), (-1, 784)))
"""
