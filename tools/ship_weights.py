"""Put trained weights into the package.

python -m tools.ship_weights RUN       makes a finished run the shipped weights of its network
python -m tools.ship_weights judge     trains and ships the network that detects digits on a page
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np

import zoo
from zoo import data, runs
from zoo.errors import InputError, RunError, ZooError
from zoo.handwriting import examples, judge
from zoo.inference.stored_model import StoredModel
from zoo.recipes import catalog
from zoo.runs import litert_cache

_FILENAMES = (runs.MANIFEST, runs.RECIPE, runs.SCHEMA, runs.NETWORK_SPEC, runs.HISTORY, runs.METRICS, runs.MODEL)


def ship_run(run: str | Path) -> Path:
    """Copy the files that inference needs into the package, with a LiteRT copy, and return their directory."""
    run_directory = runs.find_model(run)
    network = runs.read_manifest(run_directory).recipe.network
    if catalog.is_own(network) or (run_directory / runs.TRAINING_HASHES).exists():
        raise InputError("Shipped weights come from one of the zoo's networks, trained from scratch on built-in data.")
    stored = StoredModel(run_directory)
    litert_content = stored.convert_to_litert()
    if not litert_content:
        raise RunError(f"The model in {run_directory} does not convert to LiteRT.")
    output_directory = runs.SHIPPED / network
    output_directory.mkdir(exist_ok=True)
    for filename in _FILENAMES:
        if (run_directory / filename).exists():
            (output_directory / filename).write_bytes((run_directory / filename).read_bytes())
        else:  # a run of an earlier format has no NETWORK_SPEC
            (output_directory / filename).unlink(missing_ok=True)
    litert_cache.write_copy(output_directory, stored.read_source(), litert_content)
    return output_directory


def ship_judge(example_count: int = 600_000, output: Path = judge.WEIGHTS) -> Path:
    """Train the digit detector on synthetic examples. The held-out ones are made from MNIST's validation split."""
    mnist = data.split(data.read("mnist"), seed=0, validation_fraction=0.1, test_fraction=0.1)
    train = examples.of_marks(mnist.train, example_count, seed=0)
    held_out = examples.of_marks(mnist.validation, example_count // 60, seed=1)
    (x_val, x_test), (y_val, y_test) = (np.array_split(array, 2) for array in held_out)
    with tempfile.TemporaryDirectory() as directory:
        data_path, run_directory, export_path = (Path(directory, name) for name in ("marks.npz", "run", output.name))
        np.savez(data_path, x_train=train.x, y_train=train.y, x_val=x_val, y_val=y_val, x_test=x_test, y_test=y_test)
        zoo.train("compact", recipe=judge.WEIGHTS.with_suffix(".toml"), data=data_path, run_dir=run_directory)
        zoo.export(run_directory, "litert", export_path)
        shutil.copyfile(export_path, output)
    return output


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", help="a run directory, or judge")
    source = parser.parse_args().run
    try:
        print(f"Wrote {ship_judge() if source == 'judge' else ship_run(source)}")
    except ZooError as error:
        parser.error(str(error))
