import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nnfit import UserError
from nnfit.config import Validation
from nnfit.data.dataset import Dataset, Rows
from nnfit.data.tables import Column, TableEncoder
from nnfit.evaluation.splits import split
from nnfit.spec import Target


def dataset(count, labels=None, **extras):
    x = torch.arange(count).double()[:, None]
    target = Target("y") if labels is None else Target("y", ("a", "b"))
    y = x if labels is None else labels.double()[:, None]
    return Dataset(TableEncoder((Column("x", "number"),)), (target,), Rows(x, y), **extras)


@given(st.integers(6, 200), st.sampled_from(["kfold", "loo", "holdout"]), st.integers(1, 3))
def test_no_row_or_group_is_on_both_sides_or_held_out_twice(count, kind, size):
    groups = torch.arange(count * size) // size
    made = split(dataset(count * size, groups=groups), Validation(kind))
    for fold in made.folds:
        assert len(fold.train) + len(fold.val) == count * size
        assert not torch.isin(groups[fold.val], groups[fold.train]).any()
    assert len(made.held_out.unique()) == len(made.held_out)
    assert kind == "holdout" or len(made.held_out) == count * size


@pytest.mark.parametrize("kind", ["kfold", "holdout"])
def test_every_fold_gets_its_share_of_a_rare_class(kind):
    labels = torch.arange(200) < 10
    for fold in split(dataset(200, labels), Validation(kind)).folds:
        assert (len(fold.val), labels[fold.val].sum()) == (40, 2)


@pytest.mark.parametrize("kind", ["kfold", "holdout"])
def test_a_split_in_time_trains_only_on_the_past(kind):
    times = torch.randint(30, (200,), generator=torch.Generator().manual_seed(0))
    for fold in split(dataset(200, times=times), Validation(kind)).folds:
        assert times[fold.train].max() < times[fold.val].min()


def test_scaling_is_learned_from_training_rows_alone():
    for fold in split(dataset(30), Validation("kfold")).folds:
        for scaled in (fold.inputs, fold.targets):
            assert scaled(fold.train, torch.float64).mean().item() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("count", "name"),
    [(11, "leave-one-out"), (500, "10-fold"), (501, "5-fold"), (6000, "20% holdout")],
)
def test_validation_follows_the_size(count, name):
    assert split(dataset(count), Validation("auto")).name == name


def test_one_group_is_too_few():
    with pytest.raises(UserError, match="too few"):
        split(dataset(10, groups=torch.zeros(10)), Validation("auto"))


@pytest.mark.parametrize(("source", "key"), [("images", "group"), ("thermometer", "time")])
def test_a_source_without_columns_refuses_to_split_by_one(train, source, key):
    assert f"data.{key} names a column" in train(f"data={source}", f"+data.{key}=a", code=2).err
