from warnings import catch_warnings

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import ExifTags, Image
from torch.testing import assert_close

from nnfit import config
from nnfit.data.images import loading as images
from nnfit.data.images.pixels import survey
from nnfit.data.images.symmetry import asymmetry
from nnfit.errors import UserError


def load(path, **options):
    return images.load(config.Data(name="images", path=str(path), **options))


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def encode(dataset, *paths):
    return dataset.encoder.encode(pd.DataFrame({"path": paths}))


@pytest.fixture
def folder(tmp_path):
    """Two classes of grey noise, stored as colour."""
    random = np.random.default_rng(0)
    for name, low in (("dark", 0), ("light", 100)):
        for number in range(4):
            noise = random.integers(low, low + 100, (16, 16, 1), np.uint8)
            save(tmp_path / "set" / name / f"{number}.png", noise.repeat(3, axis=2))
    return tmp_path / "set"


def test_grey_pictures_stored_as_colour_get_one_channel(folder):
    dataset = load(folder)
    assert dataset.targets[0].classes == ("dark", "light")
    assert dataset.rows.inputs.shape == (8, 1, 16, 16)
    assert dataset.rows.targets.flatten().tolist() == [0] * 4 + [1] * 4


def test_one_coloured_picture_of_another_size_makes_the_set_coloured(folder):
    save(folder / "dark" / "nested" / "red.PNG", Image.new("RGB", (90, 7), "red"))
    pixels = load(folder).rows.inputs
    assert pixels.shape == (9, 3, 16, 16)
    assert pixels[4, :, 8, 8].tolist() == [255, 0, 0]


def test_stray_and_hidden_files_are_passed_over(folder):
    for name in ("notes.txt", "dark/Thumbs.db", "dark/._0.png", "dark/.old/1.png", ".git/a.png"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("not an image")
    (folder / "empty").mkdir()
    dataset = load(folder)
    assert (len(dataset.rows), len(dataset.targets[0].classes)) == (8, 2)


@pytest.mark.parametrize("memory", [0, images.MEMORY])
@pytest.mark.parametrize("length", [0, 80])
def test_a_broken_image_is_named(folder, monkeypatch, memory, length):
    monkeypatch.setattr(images, "MEMORY", memory)
    broken = folder / "light" / "3.png"
    broken.write_bytes(broken.read_bytes()[:length])
    with pytest.raises(UserError, match=r"3\.png cannot be read"):
        load(folder)


def test_exif_rotation_is_undone(folder, tmp_path):
    upright = Image.open(folder / "dark" / "0.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    turned = save(tmp_path / "turned.png", upright.rotate(90), exif=exif)
    dataset = load(folder)
    assert torch.equal(encode(dataset, turned)[0], dataset.rows.inputs[0])


def test_transparent_pixels_are_white(folder, tmp_path):
    clear = save(tmp_path / "clear.png", Image.new("RGBA", (16, 16), (9, 9, 9, 0)))
    palette = save(tmp_path / "palette.png", Image.new("P", (16, 16), 0), transparency=0)
    assert (encode(load(folder), clear, palette) == 255).all()


@pytest.mark.parametrize(("value", "kind"), [(32896, "u2"), (2056, "u2"), (0.502, "f4")])
def test_deep_images_are_scaled_and_not_clipped(folder, value, kind):
    save(folder / "dark" / "deep.tif", np.full((16, 16), value, kind))
    assert (load(folder).rows.inputs[4] == 128).all()


def test_a_streamed_set_has_the_same_pixels(folder, monkeypatch):
    decoded = load(folder, size=8).rows.inputs
    monkeypatch.setattr(images, "MEMORY", 0)
    streamed = load(folder, size=8).rows.inputs
    rows = torch.tensor([6, 1, 3])
    assert not isinstance(streamed, torch.Tensor)
    assert torch.equal(streamed[rows], decoded[rows])


def test_test_images_take_the_training_classes(folder, tmp_path):
    save(tmp_path / "held" / "light" / "a.jpg", Image.new("RGB", (40, 30), "green"))
    test = load(folder, test_path=str(tmp_path / "held")).test
    assert (test.inputs.shape, test.targets.tolist()) == ((1, 1, 16, 16), [[1]])
    save(tmp_path / "held" / "blue" / "a.jpg", Image.new("RGB", (8, 8)))
    with pytest.raises(UserError, match="lack: blue"):
        load(folder, test_path=str(tmp_path / "held"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "is not a folder"),
        (["a.png"], "no subfolder with images"),
        (["cat/a.png"], "one class"),
        (["train/a.png", "test/a.png"], "splits"),
    ],
)
def test_a_wrong_layout_is_explained(tmp_path, files, message):
    for name in files:
        save(tmp_path / "set" / name, Image.new("L", (8, 8)))
    with pytest.raises(UserError, match=message):
        load(tmp_path / "set")


def test_read_lists_a_folders_images_or_one_file(folder):
    dataset = load(folder)
    frame = pd.concat(dataset.encoder.read(folder))
    assert torch.equal(dataset.encoder.encode(frame), dataset.rows.inputs)
    file = folder / "dark" / "2.png"
    assert next(dataset.encoder.read(file))["path"].tolist() == [str(file)]


def test_the_scaler_learns_from_the_fitted_rows_alone(folder):
    dataset = load(folder)
    pixels, scaler = dataset.rows.inputs, dataset.encoder.scaler().eval()
    scaler.fit(pixels, torch.arange(4))
    scaled = scaler(pixels[:4])
    assert_close([scaled.mean().item(), scaled.std().item()], [0.0, 1.0], atol=0.01, rtol=0)
    assert scaled.stride(1) == 1
    assert scaler.unfamiliar(pixels).tolist() == [False] * 4 + [True] * 4


def test_only_training_augments(folder):
    for augment, training in [(True, True), (True, False), (False, True)]:
        dataset = load(folder, augment=augment)
        scaled = dataset.encoder.scaler().train(training)(dataset.rows.inputs)
        assert torch.equal(scaled, dataset.rows.inputs.float()) != (augment and training)


@pytest.mark.parametrize(
    ("directions", "mirror"), [([(1, 1), (1, -1)], False), ([(1, 0), (0, 1)], True)]
)
def test_images_are_mirrored_only_where_that_keeps_their_class(tmp_path, directions, mirror):
    random = np.random.default_rng(0)
    for name, direction in zip("ab", directions, strict=True):
        for number in range(25):
            phase = np.tensordot(direction, np.indices((16, 16)), 1) + random.uniform(0, 2 * np.pi)
            stripes = 128 + 90 * np.sin(phase) + random.uniform(-30, 30, (16, 16))
            save(tmp_path / name / f"{number}.png", stripes.astype(np.uint8))
    assert load(tmp_path).encoder.mirror == mirror


def test_files_that_are_passed_over_are_counted_and_jfif_is_read(folder):
    save(folder / "dark" / "photo.jfif", Image.new("L", (16, 16)), format="JPEG")
    (folder / "dark" / "photo.heic").write_bytes(b"")
    dataset = load(folder)
    assert len(dataset.rows) == 9
    assert "(1): dark/photo.heic" in dataset.notes[-1].replace("\\", "/")


@pytest.mark.parametrize(("low", "high"), [(0, 1.02), (-3, 3), (0, 300)])
def test_a_float_image_keeps_its_greys(tmp_path, low, high):
    ramp = np.linspace(low, high, 256, dtype=np.float32).reshape(16, 16)
    save(tmp_path / "a" / "0.tif", ramp)
    save(tmp_path / "b" / "0.tif", ramp.T.copy())
    assert load(tmp_path).rows.inputs.unique().numel() > 200


def test_a_photo_of_200_megapixels_is_opened(tmp_path):
    (path := tmp_path / "large.pgm").write_bytes(b"P5 16384 12288 255 ")  # the header alone
    assert survey([path])[0] > 14_000
    path.write_bytes(b"P5 30000 20000 255 ")
    with pytest.raises(UserError, match="500,000,000 pixels"), catch_warnings(action="ignore"):
        survey([path])


def test_each_row_keeps_its_file(folder):
    rows = load(folder).rows.subset(torch.arange(8) % 4 == 1)
    assert rows.originals == [str(folder / name / "1.png") for name in ("dark", "light")]


@pytest.mark.parametrize(("place", "axis"), [(0, 3), (1, 2)])
def test_mirroring_an_image_reverses_its_asymmetry(place, axis):
    pixels = torch.randint(256, (4, 3, 18, 18), generator=torch.Generator().manual_seed(0))
    found = asymmetry(pixels)[:, place]
    assert_close(asymmetry(pixels.flip(axis))[:, place], -found, atol=0.01, rtol=0)
    assert asymmetry(pixels + pixels.flip(axis))[:, place].abs().max() < 0.01 < found.abs().mean()
