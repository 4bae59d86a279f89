"""Operators that read an image at run-time positions, and those on boxes."""

import numpy as np
import pytest

import intaglio as ig
from helpers import assert_close, normal, run
from single_node import Node


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "image"), [("nearest", (4, 5)), ("linear", (4, 5)), ("cubic", (4, 5)), ("linear", (3, 2, 4))]
)
def test_grid_sample(mode, image, padding, align):
    grid = 1.5 * normal(2, *[3] * len(image), len(image))
    node = Node("GridSample", normal(2, 3, *image), grid, mode=mode, padding_mode=padding, align_corners=align)
    node.assert_agrees_with_onnxruntime()
    node.assert_gradients()


def test_grid_sample_of_a_line():
    x, grid = normal(1, 1, 5), normal(1, 20, 1)
    expected = np.interp(grid.ravel(), np.linspace(-1, 1, 5), x.ravel()).astype(np.float32)
    Node("GridSample", x, grid, padding_mode="border", align_corners=1).assert_gives(expected[None, None])


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_grid_sample_far_outside_reads_zeros(mode):
    grid = np.float32([[[[np.inf, 0], [0, -1e30], [np.nan, 0], [9, 9]]]])
    node = Node("GridSample", np.full((1, 1, 2, 2), np.inf, np.float32), grid, opset=16, mode=mode)
    y, dx = run(ig.grad(node.model(), "y0", "x0"), node.feeds)
    assert_close(y, np.zeros((1, 1, 1, 4)))
    assert_close(dx, np.zeros((1, 1, 2, 2)))


def test_grid_sample_reflects_within_one_pixel():
    node = Node("GridSample", np.float32([[[[3]]]]), normal(1, 2, 2, 2), padding_mode="reflection", align_corners=1)
    node.assert_gives(np.full((1, 1, 2, 2), 3, np.float32))


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("image", [(4, 5), (2, 3, 4)])
def test_affine_grid(image, align):
    node = Node("AffineGrid", normal(2, len(image), len(image) + 1), [2, 3, *image], align_corners=align)
    node.assert_agrees_with_onnxruntime()
    node.assert_gradients()


def test_deform_conv():
    inputs = normal(2, 6, 5, 6), normal(4, 3, 2, 3), normal(2, 36, 3, 4), normal(4), normal(2, 18, 3, 4)
    node = Node("DeformConv", *inputs, group=2, offset_group=3, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 1, 2])
    node.assert_agrees_with_onnxruntime()
    node.assert_gradients()
    node.assert_narrow_floats_round_once()


def test_deform_conv_in_three_dimensions_with_whole_offsets_is_a_shifted_conv():
    x, w = normal(1, 2, 3, 4, 5), normal(3, 2, 2, 2, 2)
    offsets = np.zeros((1, 8, 3, 2, 3, 4), np.float32)
    offsets[:, :, 1] = 1
    (expected,) = Node("Conv", x[:, :, :, 1:], w, pads=[0, 0, 0, 0, 1, 0]).run()
    Node("DeformConv", x, w, offsets.reshape(1, 24, 2, 3, 4)).assert_gives(expected)


ROIS = np.float32([[0.3, 1.1, 16.2, 12.6], [4.4, 3.3, 4.9, 4.1], [-7.7, -5.1, 30.3, 9.4], [40.1, 40.2, 45.3, 45.4]])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
def test_roi_align(mode, ratio, coordinates):
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": ratio, "mode": mode}
    node = Node(
        "RoiAlign",
        normal(2, 3, 7, 9),
        ROIS,
        [1, 0, 1, 0],
        opset=16,
        coordinate_transformation_mode=coordinates,
        **attributes,
    )
    node.assert_agrees_with_onnxruntime()
    node.assert_gradients()


def test_roi_align_of_no_regions_and_of_empty_ones():
    assert Node("RoiAlign", normal(1, 3, 4, 4), ROIS[:0], np.int64([])).run()[0].shape == (0, 3, 1, 1)
    for mode in ("avg", "max"):
        node = Node("RoiAlign", normal(1, 3, 4, 4), np.float32([[2, 2, 2, 2]]), [0], mode=mode)
        node.assert_gives(np.zeros((1, 3, 1, 1), np.float32))


def test_max_roi_pool():
    rois = np.column_stack([np.float32([1, 0, 1, 0]), ROIS])
    node = Node("MaxRoiPool", normal(2, 3, 7, 9), rois, opset=21, pooled_shape=[2, 3], spatial_scale=0.5)
    node.assert_agrees_with_onnxruntime()
    whole = Node("MaxRoiPool", normal(1, 2, 3, 3), np.float32([[0, 0, 0, 2, 2]]), pooled_shape=[1, 1])
    x = whole.feeds["x0"]
    assert_close(run(ig.grad(whole.model(), "y0", "x0"), whole.feeds)[1], x == x.max((2, 3), keepdims=True))


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("limits", [(), (9,), (50, 0.3), (6, 0.1, 0.5), (-1, 0.5)])
def test_non_max_suppression(centred, limits):
    scalars = [np.array([limit], np.float32 if place else np.int64) for place, limit in enumerate(limits)]
    boxes, scores = abs(normal(2, 40, 4)), normal(2, 3, 40).round(1)
    Node("NonMaxSuppression", boxes, scores, *scalars, center_point_box=centred).assert_agrees_with_onnxruntime()


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("GridSample", normal(1, 1, 2, 2), normal(1, 2, 2, 3)), "does not fit"),
        (Node("AffineGrid", normal(1, 2, 3), [2, 1, 4, 4]), "does not fit"),
        (Node("DeformConv", normal(1, 1, 3, 3), normal(1, 1, 2, 2), normal(1, 8, 3, 3)), "the offsets are"),
        (Node("RoiAlign", normal(1, 1, 3, 3), ROIS[:1], [1]), "batch index 1"),
        (Node("MaxRoiPool", normal(1, 1, 3, 3), np.float32([[1, 0, 0, 1, 1]]), pooled_shape=[1, 1]), "batch index 1"),
        (Node("NonMaxSuppression", normal(1, 3, 4), normal(1, 1, 2)), "do not fit"),
        (Node("NonMaxSuppression", normal(1, 3, 4), normal(1, 1, 3), [1], np.float32([2])), "iou_threshold 2"),
    ],
)
def test_bad_input_is_refused(node, message):
    with pytest.raises(ig.Error, match=message):
        node.run()
