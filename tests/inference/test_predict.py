import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

import zoo
from zoo import cli, data
from zoo.inference.predict import predict_sources
from zoo.inference.stored_model import find_stored_model


def draw_seven(paper="white", ink="navy"):
    image = Image.new("RGB", (400, 300), paper)
    ImageDraw.Draw(image).line([(220, 60), (330, 60), (260, 230)], ink, 7)
    return image


def read_rows(path):
    return list(csv.reader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


def test_reads_files_directories_and_pillow_images_in_order():
    Path("images").mkdir()
    draw_seven().save("images/10.jpg")
    Image.new("L", (300, 300), 230).save("images/9.png")
    Path("images/.hidden.png").write_text("not an image")
    predictions = zoo.predict("compact", ["images", draw_seven("black", "white")])
    assert [(Path(prediction["input"]).name, prediction["label"]) for prediction in predictions] == [
        ("9.png", None),
        ("10.jpg", "7"),
        ("image 2", "7"),
    ]
    assert predictions[1]["confidence"] > 0.7
    assert not predictions[1]["unsure"]


def test_many_files_get_the_predictions_that_each_gets_alone(mnist):
    paths = [f"{index}.png" for index in range(70)]
    for path, image in zip(paths, mnist.test.x, strict=False):
        Image.fromarray(255 - image[..., 0]).resize((90, 90)).save(path)
    Path(paths[40]).write_text("not an image")
    predictions = zoo.predict("compact", paths)
    assert paths.pop(40) in predictions.pop(40)["error"]
    expected = [zoo.predict("compact", path)[0] for path in paths]
    assert [prediction["input"] for prediction in predictions] == paths
    assert [row["label"] for row in predictions] == [row["label"] for row in expected]
    assert [row["confidence"] for row in predictions] == [
        pytest.approx(row["confidence"], abs=1e-4) for row in expected
    ]


def test_an_mnist_image_gets_the_models_own_prediction_in_any_form(mnist):
    x = mnist.test.x[:50]
    logits = zoo.load("compact")(x / 255).numpy()
    for inputs in (x, x[..., 0] / 255, [Image.fromarray(image[..., 0]) for image in x]):
        predictions = zoo.predict("compact", inputs)
        assert [int(prediction["label"]) for prediction in predictions] == logits.argmax(axis=1).tolist()
        confidences = (np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)).max(axis=1)
        assert [prediction["confidence"] for prediction in predictions] == pytest.approx(confidences, abs=1e-4)


def test_an_unreadable_image_is_reported_and_the_rest_are_predicted(capsys):
    draw_seven().save("=1+1 $x^$.png")
    Path("broken.png").write_text("not an image")
    status = cli.main(
        [
            "predict",
            "compact",
            "broken.png",
            "=1+1 $x^$.png",
            "gone.png",
            "--json",
            "--output",
            "out.csv",
            "--sheet",
            "sheet.png",
        ]
    )
    output, errors = capsys.readouterr()
    assert status == 2
    assert [prediction["label"] for prediction in json.loads(output)] == [None, "7", None]
    assert "broken.png" in errors
    assert "gone.png" in errors
    assert read_rows("out.csv")[2][:2] == ["'=1+1 $x^$.png", "7"]
    assert Image.open("sheet.png").width > 200
    assert cli.main(["predict", "compact", "broken.png", "--output", "out.csv"]) == 2
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.slow
def test_kaggles_files_give_a_submission(mnist):
    pixels, header = mnist.train.x[:330].reshape(330, -1), ",".join(f"pixel{index}" for index in range(784))
    np.savetxt("train.csv", np.c_[mnist.train.y[:300], pixels[:300]], "%d", ",", header=f"label,{header}", comments="")
    np.savetxt("test.csv", pixels[300:], "%d", ",", header=header, comments="")
    assert cli.main(["train", "compact", "--data", "train.csv", "--steps", "40", "--run-dir", "run"]) == 0
    assert cli.main(["predict", "run", "test.csv", "--output", "submission.csv"]) == 0
    header, *predictions = read_rows("submission.csv")
    assert header == ["ImageId", "Label"]
    assert [int(number) for number, _ in predictions] == list(range(1, 31))
    assert np.mean([int(label) for _, label in predictions] == mnist.train.y[300:330]) > 0.7


def test_a_table_is_predicted_in_its_own_labels_which_stay_text(capsys):
    labels = ["=1+1", "$x^$", "[red]"]
    lines = [f"{index % 3 * 10 + index % 7},{'ab'[index % 2]},{labels[index % 3]}" for index in range(90)]
    Path("table.csv").write_text("\n".join(["size,kind,target", *lines]))
    Path("new.csv").write_text("kind,size\nb,23\nunheard of,3\n,13\n")
    assert cli.main(["train", "mlp", "--data", "table.csv", "--target", "target", "--run-dir", "run"]) == 0
    assert "by always guessing" in capsys.readouterr().out
    assert [prediction["label"] for prediction in zoo.predict("run", "new.csv")] == ["[red]", "=1+1", "$x^$"]
    assert cli.main(["evaluate", "run", "--data", "table.csv"]) == 0
    assert "[red]" in capsys.readouterr().out
    assert cli.main(["predict", "run", "new.csv", "--output", "out.csv"]) == 0
    assert [row[1] for row in read_rows("out.csv")] == ["label", "[red]", "'=1+1", "$x^$"]
    with pytest.raises(zoo.InputError, match="trained on a table"):
        zoo.predict("run", draw_seven())


def test_an_image_is_prepared_at_prediction_as_it_was_in_training():
    rng = np.random.default_rng(0)
    for index in range(12):
        Path(f"pets/{'ab'[index % 2]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 255, (300, 400, 3), np.uint8)).save(f"pets/{'ab'[index % 2]}/{index}.jpg")
    run = zoo.train("softmax", data="pets", steps=1, verbose=False)
    dataset = data.split(data.read("pets"), seed=0, validation_fraction=0.15, test_fraction=0.2)
    in_training = {x.tobytes() for split in (dataset.train, dataset.validation, dataset.test) for x in split.x}
    assert {item.x.tobytes() for item in predict_sources(find_stored_model(run), "pets").inputs} == in_training


def test_predictions_include_the_rows_id_every_probability_and_unseen_categories():
    sizes = np.random.default_rng(0).normal(size=60)
    frame = pd.DataFrame({"ParcelId": range(1, 61), "size": sizes, "city": ["Oslo", "Rome"] * 30, "late": sizes > 0})
    run = zoo.train("softmax", data=frame, target="late", steps=20, verbose=False)
    Path("new.csv").write_text("ParcelId,size,city\n007,2,Oslo\n008,-2,Lima\n")
    assert cli.main(["predict", str(run.path), "new.csv", "--output", "out.csv"]) == 0
    header, first, second = read_rows("out.csv")
    assert header == ["ParcelId", "input", "label", "confidence", "unsure", "unseen", "P(False)", "P(True)"]
    assert (first[0], first[5], second[0], second[5]) == ("007", "", "008", "city")
    predictions = zoo.predict(run, frame.drop(columns="ParcelId").iloc[[9, 4]])
    assert [prediction["id"] for prediction in predictions] == [9, 4]
    logits = run.model(np.float32([[sizes[9], 0, 1]])).numpy()[0]  # the raw size, and Rome one-hot encoded
    assert list(predictions[0]["probabilities"].values()) == pytest.approx(
        np.exp(logits) / np.exp(logits).sum(), abs=1e-5
    )


@pytest.mark.slow
def test_a_target_with_more_digits_than_float32_is_learned_and_predicted():
    x = np.random.default_rng(0).normal(size=(200, 1))
    run = zoo.train("mlp", data=(x, 1_700_000_000 + 30 * x[:, 0]), verbose=False)
    assert run.metrics["test"]["r2"] > 0.95
    assert zoo.predict(run, np.array([[1.0]]))[0]["value"] == pytest.approx(1_700_000_030, abs=5)
