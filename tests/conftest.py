from contextlib import suppress

import numpy as np
import psutil
import pytest
from helpers import children

import zoo
from zoo import data
from zoo.recipes import catalog


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Work in an empty directory, and leave no process behind after a failure."""
    monkeypatch.chdir(tmp_path)
    yield
    for child in children():
        with suppress(psutil.NoSuchProcess):
            child.kill()


@pytest.fixture(scope="session")
def mnist():
    return data.split(data.read("mnist"), seed=0, validation_fraction=0.1, test_fraction=0.1)


@pytest.fixture(scope="session")
def digits_file(mnist, tmp_path_factory):
    """A small data set: 403 digits to train on, so that every epoch's last batch is short."""
    path = tmp_path_factory.mktemp("data") / "digits.npz"
    x, y = mnist.train
    np.savez(
        path, x_train=x[:403], y_train=y[:403], x_val=x[500:600], y_val=y[500:600], x_test=x[600:901], y_test=y[600:901]
    )
    return path


@pytest.fixture(scope="session")
def trained(digits_file, tmp_path_factory):
    """A short run of each network in the catalog, trained when it is first asked for."""
    directory, runs_by_network = tmp_path_factory.mktemp("runs"), {}

    def get_run(network):
        if network not in runs_by_network:
            options = {"data": digits_file} if "images" in catalog.entry(network).accepts else {}
            runs_by_network[network] = zoo.train(
                network, steps=40, batch_size=32, run_dir=directory / network, verbose=False, **options
            )
        return runs_by_network[network]

    return get_run


@pytest.fixture(params=catalog.NETWORKS)
def network(request):
    return request.param
