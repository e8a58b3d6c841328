"""The compiled kernels of the small CNN, against torch's own convolution in float64."""

import os
import subprocess
import sys

import pytest
import torch
from torch.nn import functional

from sequoia.capture import backends
from sequoia.capture.inductor.convolution import fuse_convolutions
from sequoia.capture.inductor.own_kernels import KERNEL
from sequoia.capture.tape import record
from sequoia.methods.networks.cnns import OneConvolution
from tests.helpers import CPU
from tests.thinning import slow_except

#: The images' shape, their highest value, the filters, and whether there is a norm.
LAYERS = {
    "minatar": ((5, 4, 10, 10), 1, 16, True),
    "photo": ((3, 3, 7, 11), 255, 32, False),
    "one_grey": ((1, 1, 5, 5), 9, 48, True),
}


def made(shape, filters, is_normed, dtype=torch.uint8):
    layer = OneConvolution(shape[1], filters, is_normed)
    for weight in layer.parameters():
        torch.nn.init.normal_(weight)
    return layer, torch.zeros(shape, dtype=dtype)


def by_torch(layer, images, scale):
    weight, bias, *norm = (each.double() for each in layer.parameters())
    filters = weight.view(len(weight), 3, 3, -1).movedim(3, 1)
    maps = functional.conv2d(images.double() / scale, filters, bias).movedim(1, 3)
    return (functional.layer_norm(maps, [len(weight)], *norm) if norm else maps).relu().flatten(1)


def with_gradients(layer, features, above):
    # Two backward passes, of which one gives the layer a gradient that is not contiguous.
    losses = (features * above).sum(), features.view(-1, layer.linear.out_features).sum()
    weights = list(layer.parameters())
    gradients = [torch.autograd.grad(each, weights, retain_graph=True) for each in losses]
    return [features.detach().float(), *gradients[0], *gradients[1]]


def kernels_for(function):
    graph = record(function).graph
    fuse_convolutions(graph)
    graph.eliminate_dead_code()
    left = [str(node.target) for node in graph.nodes if "mm" in str(node.target)]
    return [node.args[0].split("_")[-1] for node in graph.nodes if node.target is KERNEL] + left


@pytest.mark.parametrize("name", slow_except(LAYERS, "minatar"))
def test_values_and_gradients_are_torchs_on_any_bytes(name):
    torch.manual_seed(0)
    shape, high, filters, is_normed = LAYERS[name]
    layer, images = made(shape, filters, is_normed)
    above = torch.randn_like(layer(images, 1.0))

    def step():
        features = layer(images, float(high))
        # As an environment's step overwrites its observations.
        images.add_(1)
        return with_gradients(layer, features, above)

    assert kernels_for(step) == ["forward", "backward", "backward"]
    tape = record(step)
    replay = backends.compiled(tape, CPU, lambda: None)
    # Empty, sparse and full images, with bytes beyond their space's too.
    for share, highest in [(0, 1), (0.1, 1), (0.5, 255), (1, high), (1, 255)]:
        images.copy_(torch.randint(1, highest + 1, shape) * (torch.rand(shape) < share))
        expected = with_gradients(layer, by_torch(layer, images, high), above)
        replay()
        for ours, theirs in zip(tape.result, expected, strict=True):
            torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5 * theirs.abs().max().item())
    with torch.no_grad():
        layer.linear.bias[0] = torch.nan
    replay()
    assert tape.result[0].isnan().any()


@pytest.mark.slow
@pytest.mark.parametrize("vectors", ["avx2", "default"])
def test_other_cpus_get_the_same(vectors):
    if vectors == "avx2" and not torch.cpu._is_avx2_supported():
        pytest.skip("needs AVX2")
    test = f"{__file__}::test_values_and_gradients_are_torchs_on_any_bytes[minatar]"
    variables = os.environ | {"ATEN_CPU_CAPABILITY": vectors}
    subprocess.run([sys.executable, "-m", "pytest", "-q", test], env=variables, check=True)


@pytest.mark.parametrize(("filters", "dtype"), [(16, torch.float32), (6, torch.uint8)])
def test_other_layers_are_left_to_the_matrix_product(filters, dtype):
    layer, images = made((2, 3, 5, 5), filters, True, dtype)
    assert kernels_for(lambda: layer(images, 1.0)) == ["aten.addmm.default"]


def test_a_layer_whose_values_a_hook_changes_is_left_too():
    layer, images = made((2, 3, 5, 5), 16, False)
    assert kernels_for(lambda: layer(images, 1.0)) == ["forward"]

    def silence_a_filter(module, inputs, output):
        output[:, 3].zero_()

    layer.linear.register_forward_hook(silence_a_filter)
    assert kernels_for(lambda: layer(images, 1.0)) == ["aten.addmm.default"]
