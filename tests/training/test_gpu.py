"""Each recipe's step, as it is built for a GPU, can run there with deterministic operations.

The CPU build knows no GPU kernels, so gpu_kernels.json lists them. To renew it, or to add an operation, run
`ZOO_LIST_GPU_KERNELS=1 pytest tests/training/test_gpu.py` with the `gpu` extra installed. That needs no GPU.
"""

import json
import os
from pathlib import Path

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

from zoo import data
from zoo.models.spec import create_default_spec
from zoo.recipes import catalog, recipe
from zoo.system.random_state import enable_gpu_determinism, seed_generators
from zoo.training import compilation, model_factory, pipelines
from zoo.training.plan import TrainingPlan

LISTING = Path(__file__).with_name("gpu_kernels.json")
# The GPU kernels that raise `Unimplemented` once determinism is on, by the messages in TensorFlow 2.22's GPU build.
NOT_DETERMINISTIC = {
    *("AdjustContrast", "AdjustContrastv2", "Bincount", "DenseBincount", "CropAndResizeGradBoxes", "Svd", "Timestamp"),
    *("CropAndResizeGradImage", "DepthwiseConv2dNativeBackpropFilter", "MaxPoolGradWithArgmax", "SegmentProd"),
    *("Dilation2DBackpropFilter", "Dilation2DBackpropInput", "FakeQuantWithMinMaxVarsGradient", "UnsortedSegmentProd"),
    *("FakeQuantWithMinMaxVarsPerChannelGradient", "ResizeNearestNeighborGrad", "SparseTensorDenseMatMul"),
    *("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"),
}


@pytest.fixture
def mock_gpu(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda device_type=None: ["a GPU"])
    with seed_generators(0), enable_gpu_determinism():
        yield


def list_gpu_kernels(operation):
    """Return the types that each of the operation's GPU kernels is limited to, as "T=float32,int32 index=int64"."""
    listed = json.loads(LISTING.read_text())
    if os.environ.get("ZOO_LIST_GPU_KERNELS"):
        matches = [
            kernel
            for kernel in kernels.get_registered_kernels_for_op(operation).kernel
            if kernel.device_type in ("GPU", "DEFAULT")
        ]
        listed[operation] = "; ".join(
            sorted({" ".join(map(format_constraint, kernel.constraint)) or "any" for kernel in matches})
        )
        LISTING.write_text(json.dumps(listed, indent=0, sort_keys=True) + "\n")
    return listed[operation].split("; ")


def format_constraint(limit):
    return f"{limit.name}={','.join(tf.as_dtype(dtype).name for dtype in limit.allowed_values.list.type)}"


def supports_operation(kernel, operation):
    limits = [limit.split("=") for limit in kernel.split() if limit != "any"]
    return bool(kernel) and all(operation.get_attr(name).name in types.split(",") for name, types in limits)


@pytest.mark.usefixtures("mock_gpu")
@pytest.mark.parametrize(
    ("network", "name"), [(network, name) for network in catalog.NETWORKS for name in recipe.names(network)]
)
def test_every_operation_has_a_deterministic_gpu_kernel(network, name, digits_file):
    settings = recipe.load(network, name).changed(log_gradient_norm=True, made_up_digits=0)
    dataset = data.split(data.read("quadratic" if network == "quadratic" or name == "table" else digits_file), seed=0)
    plan = TrainingPlan(settings, dataset, create_default_spec(dataset.schema))
    model = model_factory.build_network(plan)
    compilation.compile_network(model, plan)
    assert not model.jit_compile
    assert model.dtype_policy.name == "float32"  # whatever this machine's CPU can do

    batch = pipelines.create_training_dataset(plan, model, range(1)).element_spec
    for step in (model.train_step, model.test_step):
        operations = tf.function(step, autograph=False).get_concrete_function(batch).graph.get_operations()
        assert not {operation.type for operation in operations} & NOT_DETERMINISTIC
        unsupported = [
            op.name
            for op in operations
            if not any(supports_operation(kernel, op) for kernel in list_gpu_kernels(op.type))
        ]
        assert unsupported == []
