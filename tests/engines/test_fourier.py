import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fedhpo.engines.loop import fourier

AXES = st.builds(fourier.Axis, st.integers(1, 9), st.integers(1, 5), st.integers(0, 4)).filter(
    lambda axis: axis.outputs > 0
)


@given(height=AXES, width=AXES, rows=st.integers(1, 3), channels=st.integers(1, 3))
def test_outputs_and_gradients_equal_conv2d(height, width, rows, channels):
    generator = torch.Generator().manual_seed(0)
    shapes = (rows, channels, height.inputs, width.inputs), (2, channels, height.taps, width.taps)
    leaves = [torch.randn(s, generator=generator).requires_grad_() for s in (*shapes, (2,))]
    expected = nn.functional.conv2d(*leaves, padding=(height.padding, width.padding))
    found = fourier.convolve(*leaves, height, width)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=2e-5)
    errors = torch.randn(expected.shape, generator=generator)
    gradients = [torch.autograd.grad((y * errors).sum(), leaves) for y in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "changes", "parts"),
    [
        (16, {}, 1),
        (150, {}, 2),
        (1, {}, 0),
        (16, {"in_channels": 1}, 0),
        (16, {"kernel_size": 3}, 0),
        (16, {"stride": 2}, 0),
        (16, {"padding_mode": "reflect"}, 0),
    ],
)
def test_only_layers_that_gain_take_the_route(rows, changes, parts, monkeypatch):
    usual = {"in_channels": 32, "out_channels": 64, "kernel_size": 5, "padding": 2}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layer = nn.Conv2d(**usual | changes)
        x = torch.randn(rows, layer.in_channels, 14, 14)
    expected, calls, convolve = layer(x), [], fourier.convolve
    monkeypatch.setattr(fourier, "convolve", lambda *given: calls.append(1) or convolve(*given))
    fourier.use_spectra(layer)
    torch.testing.assert_close(layer(x), expected, rtol=1e-4, atol=2e-5)
    assert len(calls) == parts
