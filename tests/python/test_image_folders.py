"""Folders of images, against Pillow."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import intaglio as ig
from helpers import assert_close, parse

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def model_of(shape="n,3,8,8", dtype="float", scores=2):
    return parse(f"({dtype}[{shape}] x) => (float[n,{scores}] y) {{ y = Cast<to=1>(x) }}")


def save(name, height=8, width=8, mode="RGB", **options):
    pixels = np.random.default_rng([height, width, *name.encode()]).integers(0, 256, (height, width, 3), np.uint8)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).convert(mode).save(name, **options)


def fitted(name, height, width):
    image = ImageOps.exif_transpose(Image.open(name)).convert("RGB")
    scale = min(image.height / height, image.width / width)
    left, top = (math.floor((image.width - scale * width) / 2), math.floor((image.height - scale * height) / 2))
    box = (left, top, left + scale * width, top + scale * height)
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, box))


def loaded(name, model, **options):
    return ig.load_images(name, model, target=None, threads=1, **options).batch([0])["x"][0]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("size", [(12, 16), (13, 16), (100, 37), (45, 200), (5, 7), (1, 1)])
def test_resizing_and_cropping(size):
    save("a.png", *size)
    assert_close(loaded("a.png", model_of("n,12,16,3", "uint8")), fitted("a.png", 12, 16), 0, size[1] != 16)


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(("name", "order"), [("a.jpg", "<"), ("a.jpg", ">"), ("a.png", ">")])
def test_exif_orientation(name, order, orientation):
    exif = Image.Exif()
    exif.endian = order
    exif.update({0x010F: "maker", 0x0112: orientation})
    save(name, 6, 10, exif=exif)
    assert_close(loaded(name, model_of("n,6,6,3", "uint8")), fitted(name, 6, 6), 0, 0)


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "RGBA", "1"])
@pytest.mark.parametrize(
    ("shape", "size", "expect"),
    [
        ("n,3,8,8", (), lambda rgb, _: rgb.transpose(2, 0, 1)),
        ("n,c,h,w", 8, lambda rgb, _: rgb.transpose(2, 0, 1)),
        ("1,h,w,3", (8, 8), lambda rgb, _: rgb),
        ("n,1,8,8", (), lambda _, grey: grey[None]),
        ("n,8,8,1", (), lambda _, grey: grey[..., None]),
        ("n,8,8", (), lambda _, grey: grey),
        ("n,64", 8, lambda _, grey: grey.ravel()),
    ],
)
def test_layouts_and_colours(mode, shape, size, expect):
    save("a.png", mode=mode)
    rgb = Image.open("a.png").convert("RGB")
    found = loaded("a.png", model_of(shape), normalize="none", image_size=size)
    assert_close(found, expect(np.asarray(rgb), np.asarray(rgb.convert("L"))), 0, 1 if found.size == 64 else 0)


@pytest.mark.parametrize(
    ("normalize", "expect"),
    [
        ("imagenet", lambda v: (v / 255 - MEAN) / STD),
        ((MEAN, STD), lambda v: (v / 255 - MEAN) / STD),
        ("unit", lambda v: v / 255),
        ("0.5,0.25", lambda v: (v / 255 - 0.5) / 0.25),
        ("127.5,128", lambda v: (v - 127.5) / 128),
    ],
)
def test_normalisation_and_its_record(normalize, expect):
    save("a.png")
    model = ig.load(model_of("n,h,w,3"))
    metadata = ig.load_images("a.png", model, target=None, normalize=normalize, image_size=8).metadata
    found = loaded("a.png", model.with_metadata(metadata))
    assert_close(found, expect(fitted("a.png", 8, 8)))
    record = json.loads(metadata["intaglio.images"])
    assert_close(found, (fitted("a.png", 8, 8) / record["divisor"] - record["mean"]) / record["std"])


def test_classes_and_what_else_a_folder_holds(caplog):
    images = ["p/Zebra/a.png", "p/cat/B.JPG", "p/cat/a.jpeg", "p/cat/more/c.png"]
    for name in [*images, "p/loose.png", "p/.cache/a.png", "p/__MACOSX/cat/a.png", "p/cat/a.gif"]:
        save(name)
    for name in ["p/cat/._a.jpeg", "p/.DS_Store", "p/cat/Thumbs.db", "p/notes/read me.txt"]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("no image")
    Path("p/cat/more/up").symlink_to("..")
    folder = ig.load_images("p", model_of(), normalize="unit", threads=2)
    assert (folder.files, folder.classes) == (list(map(Path, images)), ["Zebra", "cat"])
    assert folder.batch(range(len(folder)))["labels"].tolist() == [0, 1, 1, 1]
    assert all(name in caplog.text for name in ["loose.png", "a.gif", "read me.txt", '"notes"'])

    model = ig.load(model_of(scores=3)).with_metadata({"intaglio.classes": '["dog", "cat", "zebra"]'})
    assert ig.load_images("p", model, normalize="unit").batch([0, 1])["labels"].tolist() == [2, 1]


@pytest.mark.parametrize("name", ["p/cat/b.jpg", "p/cat/b.png"])
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_broken_image_is_named_at_once(name, share):
    save("p/cat/a.png")
    save(name, 64, 64)
    whole = Path(name).read_bytes()
    Path(name).write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(ig.FileError, match=name):
        ig.load_images("p", model_of(), normalize="unit", threads=2)


@pytest.mark.parametrize(
    ("shape", "options", "words"),
    [
        ("n,3,8,8", {"normalize": ""}, "--normalize imagenet"),
        ("n,3,8,8", {"normalize": "0.5,0"}, "positive STD"),
        ("n,3,8,8", {"normalize": "standard"}, "standard"),
        ("n,3,8,8", {"image_size": 9}, "does not fit"),
        ("n,3,h,w", {}, "--image-size"),
        ("n,3,h,w", {"image_size": 10**6}, "--image-size"),
        ("n,5,8,8", {}, "no batch of grey or RGB"),
        ("n,3,8,8", {"augment": "spin"}, "spin"),
        ("n,3,8,8", {"classes": ["a", "b"]}, '"c" is none'),
        ("n,3,8,8", {}, "--num-classes 3"),
    ],
)
def test_refusals(shape, options, words):
    for name in "abc":
        save(f"p/{name}/1.png")
    with pytest.raises(ig.Error, match=words):
        ig.load_images("p", model_of(shape), **{"normalize": "unit"} | options)


def test_augmentation_follows_from_the_seed_and_the_image_alone():
    Path("p").mkdir()
    rows, columns = np.mgrid[:100, :120]
    for i in range(40):
        Image.fromarray(np.uint8(np.dstack([rows, columns, 0 * rows]))).save(f"p/{i}.png")
    options = {"target": None, "augment": "flip,crop"}
    one, two = (ig.load_images("p", model_of("n,20,20,3", "uint8"), threads=n, **options) for n in (1, 2))
    drawn = one.batch(range(40), seed=5)["x"].astype(float)
    assert_close(two.batch([7, 3], seed=5)["x"], drawn[[7, 3]], 0, 0)
    assert not np.array_equal(one.batch([7], seed=6)["x"], drawn[[7]])
    assert_close(one.batch([7])["x"][0], fitted("p/7.png", 20, 20), 0, 1)

    # A pixel's colour says where it came from.
    heights, widths = drawn[:, -1, 0, 0] - drawn[:, 0, 0, 0], drawn[:, 0, -1, 1] - drawn[:, 0, 0, 1]
    assert 10 < np.sum(widths < 0) < 30
    assert_close(abs(widths), heights, 0, 3)
    assert 64 < heights.min() < 75 < 88 < heights.max() < 97
    assert np.ptp(drawn[..., 1].mean((1, 2))) > 20
