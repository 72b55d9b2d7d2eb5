"""Images as people keep them: in folders per split, and named by tables."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from nnfit import config
from nnfit.data import sources
from nnfit.data.images.files import list_images
from nnfit.data.labelled import read_labelled
from nnfit.errors import UserError

PETS = ["cat", "dog"] * 3


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def draw(*names):
    random = np.random.default_rng(len(names))
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (8, 8), np.uint8)).save(path)


def pets(*folders):
    draw(*(f"set/{folder}/{pet}/{n}.png" for folder in folders for n, pet in enumerate(PETS)))


def numbered(*folders):
    draw(*(f"set/{folder}/{n}.png" for folder in folders for n in range(6)))


def table(name="labels.csv", pattern="{}.png", **columns):
    columns = {"file": [pattern.format(n) for n in range(6)]} | (columns or {"pet": PETS})
    (path := Path("set", name)).parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(columns).to_csv(path, index=False)
    return str(path)


def listed(path="set", **options):
    return list_images(config.Data("images", path=path, **options))


def loaded(path="set", **options):
    return sources.load(config.Data("images", path=path, **options))


def folders(rows, depth=1):
    return [Path(file).parts[depth] for file in rows.originals]


@pytest.mark.parametrize(
    "names",
    [
        ("train", "val", "test"),
        ("Training", "Validation", "Testing"),
        ("TRAIN", "valid", "test1"),
        ("training_set", "dev_set", "test set"),
        ("seg_train", "seg_val", "seg_test"),
    ],
)
def test_split_folders_become_training_validation_and_test_rows(names):
    pets(*names)
    dataset = loaded()
    assert dataset.targets[0].classes == ("cat", "dog")
    assert folders(dataset.rows) == [names[0]] * 6 + [names[1]] * 6
    assert dataset.held_out.tolist() == [False] * 6 + [True] * 6
    assert (folders(dataset.test), dataset.held_out_from) == (
        [names[2]] * 6,
        f"the folder {names[1]}",
    )
    assert (dataset.rows.inputs.shape, dataset.test.inputs.shape) == ((12, 1, 8, 8), (6, 1, 8, 8))


def test_the_extra_folders_of_an_unpacked_archive_are_seen_through():
    pets("archive/train/train", "archive/test/test")
    dataset = listed()
    assert (dataset.targets[0].classes, len(dataset.test)) == (("cat", "dog"), 6)


@pytest.mark.parametrize("flat", ["test", "test/test", "test/unknown", "val", "unlabeled"])
def test_unlabelled_images_are_neither_scored_nor_a_class(flat):
    pets("train")
    numbered(flat)
    dataset = listed()
    assert (len(dataset.rows), dataset.test, dataset.held_out) == (6, None, None)
    assert any("has no folder per class, so it is not scored" in note for note in dataset.notes)


@pytest.mark.parametrize(
    "classes", [("bus", "train"), ("invalid", "valid"), ("test_tube", "train")]
)
def test_a_class_may_be_named_like_a_split(classes):
    pets(*classes)
    dataset = listed()
    assert dataset.targets[0].classes == classes
    assert any("train is taken as a class" in n for n in dataset.notes) == ("train" in classes)


def test_a_named_folder_wins_over_one_that_is_found():
    pets("train", "val", "valid", "test")
    with pytest.raises(UserError, match=r"Several folders could be data\.val_path"):
        listed()
    dataset = listed(val_path="set/valid")
    assert set(folders(dataset.rows)) == {"train", "valid"}
    assert f"{Path('set/val')} is not used." in dataset.notes


def test_class_folders_match_in_any_letter_case_but_a_stranger_is_named():
    pets("train")
    draw("set/val/Dog/a.png")
    assert listed().rows.targets[-1].item() == 1
    draw("set/val/fox/a.png")
    with pytest.raises(UserError, match="val has classes that the training images lack: fox"):
        listed()


def test_validation_images_have_no_say_in_the_encoder():
    pets("train")
    alone = loaded().encoder
    Path("set/val/cat").mkdir(parents=True)
    for number in range(9):
        Image.new("RGB", (40, 40), "red").save(f"set/val/cat/{number}.png")
    assert loaded().encoder == alone


def test_flat_splits_point_to_the_table_beside_them():
    numbered("train", "test")
    table("train.csv")
    with pytest.raises(UserError, match=r"holds splits.*give that instead: set.train\.csv"):
        listed()


@pytest.mark.parametrize(
    ("folder", "name", "pattern"),
    [
        (".", "labels.csv", "{}.png"),
        ("images", "labels.csv", "{}.png"),
        ("images", "labels.csv", "{}"),
        ("images", "labels.csv", " {}.PNG"),
        ("images", "labels.csv", "images/{}.png"),
        ("images/all", "labels.csv", ".\\images\\all\\{}.png"),
        ("images/all", "labels.csv", "all/{}"),
        ("images/all", "labels.csv", "{}.png"),
        ("images", "labels.csv", "set/images/{}.png"),
        ("images", "tables/labels.csv", "{}.png"),
        ("images", "tables/labels.csv", "../images/{}.png"),
    ],
)
def test_a_table_finds_its_images(folder, name, pattern):
    numbered(folder)
    dataset = listed(table(name, pattern))
    files = [Path(file).resolve() for file in dataset.rows.originals]
    assert files == [Path(f"set/{folder}/{n}.png").resolve() for n in range(6)]
    assert (dataset.targets[0].name, dataset.rows.targets[:, 0].tolist()) == ("pet", [0, 1] * 3)


def test_absolute_paths_are_taken_as_they_are():
    numbered("far/away")
    dataset = listed(table(pattern=f"{Path.cwd()}/set/far/away/{{}}.png"))
    assert dataset.rows.originals[2] == str(Path.cwd() / "set/far/away/2.png")


def test_images_may_be_spread_over_folders():
    draw(*(f"set/part_{n // 3}/{n}.png" for n in range(6)))
    assert folders(listed(table()).rows) == ["part_0"] * 3 + ["part_1"] * 3


def test_of_folders_with_the_same_names_the_one_named_like_the_table_is_meant():
    numbered("train_images", "train_masks", "test_images")
    dataset = listed(table("train.csv"), test_path=table("test.csv"))
    assert {*folders(dataset.rows)} == {"train_images"}
    assert {*folders(dataset.test)} == {"test_images"}
    with pytest.raises(UserError, match="fit several folders"):
        listed(table("labels.csv"))


def test_a_missing_file_is_named_and_never_taken_from_another_folder():
    numbered("train", "test")
    Path("set/train/4.png").unlink()
    with pytest.raises(UserError, match=r"train\.csv: Row 6, column file: '4\.png' is not among"):
        listed(table("train.csv"))


def test_a_name_that_fits_two_files_is_refused():
    numbered("images")
    draw("set/images/2.jpg")
    with pytest.raises(UserError, match=r"Row 4, column file: '2' could be any of"):
        listed(table(pattern="{}"))


def test_a_table_without_a_header_loses_no_row():
    numbered("images")
    Path("set/list.txt").write_text("".join(f"{n}.png,{pet}\n" for n, pet in enumerate(PETS)))
    dataset = listed("set/list.txt", test_path="set/list.txt")
    assert (len(dataset.rows), len(dataset.test)) == (6, 6)


def test_the_column_of_files_is_found_or_asked_for():
    numbered("images")
    assert listed(table(pattern="{}", digit=[0, 1] * 3)).encoder.column == "file"
    path = table(pet=PETS, other=[f"{5 - n}.png" for n in range(6)])
    with pytest.raises(UserError, match=r"file, other\. In training, choose one with data\.image"):
        listed(path, target="pet")
    assert listed(path, target="pet", image="other").rows.originals[0].endswith("5.png")


def test_a_table_brings_quantities_groups_and_weights():
    numbered("images")
    path = table(age=[1.5, 2, None, 4, 5, 6], owner=[*"aabbcc"], w=[1, 2, 3, 4, 5, 6])
    dataset = loaded(path, group="owner", weight="w")
    assert dataset.rows.targets[:, 0].tolist() == [1.5, 2, 4, 5, 6]
    assert dataset.groups.tolist() == [0, 0, 1, 2, 2]
    assert dataset.rows.weights.tolist() == [1, 2, 4, 5, 6]
    assert dataset.rows.inputs.shape == (5, 1, 8, 8)


@pytest.mark.parametrize("is_position", [True, False])
def test_images_are_not_moved_where_the_quantity_is_a_position(is_position):
    random = np.random.default_rng(0)
    places, levels = random.integers(0, 12, (60, 2)), random.integers(100, 250, 60)
    for number, ((y, x), level) in enumerate(zip(places, levels, strict=True)):
        pixels = np.zeros((16, 16), np.uint8)
        pixels[y : y + 5, x : x + 5] = level
        Image.fromarray(pixels).save(f"{number}.png")
    values = places[:, 0] + 0.5 if is_position else levels
    pd.DataFrame({"id": range(60), "y": values}).to_csv("t.csv", index=False)
    assert loaded("t.csv", target="y").encoder.augment != is_position


def test_predicting_a_table_echoes_its_rows_and_reads_its_files():
    numbered("images")
    dataset = loaded(path := table(pattern="{}"))
    (frame,) = dataset.encoder.read(Path(path))
    assert frame.to_dict("list") == {"file": [*"012345"], "pet": PETS}
    assert torch.equal(dataset.encoder.encode(frame), dataset.rows.inputs)


def test_a_model_of_class_folders_is_evaluated_on_a_table():
    pets("photos")
    numbered("new")
    dataset, path = loaded("set/photos"), Path(table(label=PETS[::-1], site=[*"aabbcc"]))
    found = read_labelled(dataset.encoder, dataset.targets, path)
    assert found.rows.targets[:, 0].tolist() == [1, 0] * 3
    assert found.rows.inputs[torch.arange(6)].shape == (6, 1, 8, 8)
    assert list(found.frame) == ["file", "label", "site"]
