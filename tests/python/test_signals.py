"""Fourier transforms, windows and filter banks."""

import numpy as np
import pytest
from onnx import TensorProto

import intaglio as ig
from differences import assert_gradient
from helpers import assert_close, normal, one_node, run, run_in_onnxruntime


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def as_parts(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize("n", [1, 2, 64, 65, 251, 257, 400, 2 * 263, 8192, 10007])
@pytest.mark.parametrize(("parts", "inverse"), [(1, 0), (2, 0), (2, 1)])
def test_transforms_of_any_length(n, parts, inverse):
    x = normal(2, n, parts)
    expected = (np.fft.ifft if inverse else np.fft.fft)(as_complex(x.astype(np.float64)))
    found = run(one_node("DFT", {"x": x}, inverse=inverse), {"x": x})[0]
    assert_close(found, as_parts(expected), 0, 2e-6 * np.abs(expected).max())


@pytest.mark.parametrize("length", [None, 1, 4, 7, 30, 101])
def test_one_sided_transforms_crop_and_fill(length):
    x = normal(9, 3, 1, dtype=np.float64)
    model = one_node("DFT", {"x": x}, [length, 0], onesided=1)
    assert_close(run(model, {"x": x})[0], as_parts(np.fft.rfft(x[..., 0], length, 0)), 0, 1e-12)
    x = normal(9, 3, 2, dtype=np.float64)
    model = one_node("DFT", {"x": x}, [length], opset=17, axis=-3, onesided=1, inverse=1)
    assert_close(run(model, {"x": x})[0][..., 0], np.fft.irfft(as_complex(x), length, 0), 0, 1e-12)


@pytest.mark.parametrize("length", [4, 66, 257])
@pytest.mark.parametrize("attributes", [{}, {"inverse": 1, "onesided": 1}])
def test_the_gradient_of_a_transform(length, attributes):
    feeds = {"x": normal(1, 5, 2, dtype=np.float64)}
    assert_gradient(one_node("DFT", feeds, [length], **attributes), feeds)


def test_an_empty_batch_is_transformed():
    x = normal(0, 100, 1)
    assert run(one_node("DFT", {"x": x}), {"x": x})[0].shape == (0, 100, 2)


@pytest.mark.parametrize(("shape", "onesided"), [((2, 1000), 1), ((2, 1000, 1), 1), ((1, 400, 2), 0)])
def test_short_time_transforms(shape, onesided):
    x, window = normal(*shape), normal(400)
    signal = as_complex(x) if x.ndim == 3 else x
    spectra = np.fft.fft(np.lib.stride_tricks.sliding_window_view(signal, 400, 1)[:, ::160] * window)
    found = run(one_node("STFT", {"x": x}, [160, window], onesided=onesided), {"x": x})[0]
    assert_close(found, as_parts(spectra[..., : 201 if onesided else 400]), atol=1e-4)


def test_the_gradient_of_a_short_time_transform():
    feeds = {"x": normal(1, 12, 1, dtype=np.float64), "step": np.array(2), "window": normal(5, dtype=np.float64)}
    assert_gradient(one_node("STFT", feeds), feeds)


@pytest.mark.parametrize("size", [0, 1, 2, 9])
@pytest.mark.parametrize(("op", "window"), [("Hann", np.hanning), ("Hamming", np.hamming), ("Blackman", np.blackman)])
def test_windows(op, window, size):
    for periodic in [0, 1]:
        model = one_node(f"{op}Window", {}, [size], opset=29, periodic=periodic, output_datatype=TensorProto.DOUBLE)
        assert_close(run(model, {})[0], window(size + periodic)[:size], 0, 1e-12)


@pytest.mark.parametrize(("bands", "length", "low", "high"), [(80, 400, 0, 8000), (10, 33, 125, 3800)])
def test_mel_weights_agree_with_onnxruntime(bands, length, low, high):
    model = one_node("MelWeightMatrix", {}, [bands, length, 16000, np.float32(low), np.float32(high)])
    assert_close(run(model, {})[0], run_in_onnxruntime(model, {})[0])


@pytest.mark.parametrize(
    ("op", "shape", "constants", "message"),
    [
        ("DFT", (1, 4, 3), [], "last axis"),
        ("DFT", (1, 4, 1), [None, -1], "last axis"),
        ("DFT", (1, 4, 1), [0], "dft_length is 0"),
        ("DFT", (1, 0, 1), [], "too short"),
        ("STFT", (1, 4, 1), [0], "frame_step is 0"),
        ("STFT", (1, 4, 1), [1, None, 5], "no frames of 5"),
        ("STFT", (1, 4, 1), [1, normal(2), 3], "window"),
    ],
)
def test_what_cannot_be_transformed_is_refused(op, shape, constants, message):
    feeds = {"x": normal(*shape)}
    with pytest.raises(ig.Error, match=message):
        run(one_node(op, feeds, constants), feeds)
