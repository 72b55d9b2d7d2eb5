"""Any text survives the command line, and no command line ends in a traceback."""

from pathlib import Path

import pytest
import torch
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from msgspec.structs import fields
from omegaconf import OmegaConf

from nnfit.cli import run
from nnfit.cli.arguments import CommandLine
from nnfit.config import Config, check
from nnfit.config.composing import CONF, compose, plain_errors
from nnfit.config.quoting import protected, quote, unquoted
from nnfit.errors import UserError
from nnfit.pipeline.plan import Planner
from nnfit.sweep.grid import check_size

PIECES = [*"\\'\"${}[](),=:;@#~+-*?./ \t\n01aé", "${", "???", "null", "true", "nan", "1e3"]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join) | st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), min_size=1
)

SECTIONS = {field.name: field.type for field in fields(Config)}
KEYS = [
    f"{section}.{key}"
    for section, kind in SECTIONS.items()
    for key in getattr(kind, "__struct_fields__", ())
    if key not in ("source", "flags")  # one imports whatever it is given, and one is never typed
]
OPTIONS = [
    f"{path.parent.name}={path.stem}"
    for path in sorted(CONF.glob("*/*.yaml"))
    if not path.stem.startswith("synthetic")
]
VALUES = [
    *("", "0", "1", "2", "-1", "0.5", "1e400", "nan", "inf", "99999999999999999999", "null", "???"),
    *("true", "auto", "batch", "[]", "[1,2]", "[[1]]", "[null]", "{}", "{a:1}", "{1:2}", "1,2"),
    *("range(3)", "range(0,1,0)", "interval(0,1)", "glob(*)", "int(a)", "sort(1,a)", "~nobody/a"),
    *("${seed}", "${model}", "${nowhere}", "${oc.env:NOWHERE}", "${hydra:a}", "[" * 400, "a" * 300),
]
overrides = st.one_of(
    st.sampled_from(OPTIONS),
    st.builds("{}={}".format, st.sampled_from(KEYS), st.sampled_from(VALUES)),
    st.builds(
        "{}{}={}".format,
        st.sampled_from(["", "+", "++", "~"]),
        st.sampled_from([*KEYS, *SECTIONS, "experiment", "model@data", "hydra", "hydra.run.dir"]),
        st.sampled_from(VALUES) | texts,
    ),
    st.sampled_from([f"~{key}" for key in SECTIONS]) | texts,
)


def read_back(override):
    """Through Hydra's grammar and OmegaConf's, as composing does, at a hundredth of its cost."""
    value = OverridesParser.create().parse_override(override).value()
    return OmegaConf.to_container(OmegaConf.create({"key": value}), resolve=True)["key"]


def is_literal(text):
    """Not one of the forms that the command line leaves to Hydra."""
    return unquoted(text) == text and text != "null" and "${" not in text


@settings(max_examples=300)
@given(texts)
@example("???")
def test_any_text_survives_quoting(text):
    for override in protected([f"data.path={quote(text)}"]):
        assert read_back(override) == text
    for override in protected([f"data.drop=[{quote(text)},{quote(text)}]"]):
        assert read_back(override) == [text, text]


@settings(max_examples=300)
@given(texts)
def test_a_typed_path_or_column_needs_no_quotes(text):
    assume(is_literal(text) and not text.startswith("~/"))
    path, column = protected([f"data.path={text}", f"data.group={text}"])
    assert read_back(path) == text
    assert str(read_back(column)) == text  # a whole number is a column's position


@settings(max_examples=150)
@given(texts, texts)
def test_swept_paths_reach_their_jobs(first, second):
    assume("???" not in (first, second))
    typed = protected([f"data.path={quote(first)},{quote(second)}"], sweeping=True)
    (jobs,) = BasicSweeper.split_arguments(OverridesParser.create().parse_overrides(typed), None)
    assert [read_back(override) for (override,) in jobs] == [first, second]


@settings(max_examples=15)
@given(texts)
@example("CO(GT), a=b")
@example("???")
def test_any_text_reaches_the_config(text):
    typed = ["data=table", f"data.path={quote(text)}", f"data.target=[{quote(text)}]"]
    data = compose(protected(typed))[0].config.data
    assert (data.path, data.target) == (text, (text,))


@settings(max_examples=100)
@given(st.lists(overrides, min_size=1, max_size=2))
def test_a_command_line_is_planned_or_refused(arguments):
    try:
        line = CommandLine.parse(arguments)
        composed, _ = compose(line.protect(line.overrides))
        assert Planner().plan(composed.config).ensembles
    except UserError as error:
        assert str(error).strip()


@settings(max_examples=200)
@given(st.lists(overrides, min_size=1, max_size=3))
def test_a_grid_is_counted_or_refused(arguments):
    try:
        with plain_errors():
            check_size(protected(arguments, sweeping=True))
    except UserError as error:
        assert str(error).strip()


@pytest.fixture(scope="module")
def tree():
    return compose([])[0].tree


@settings(max_examples=400)
@given(
    key=st.sampled_from(KEYS),
    value=st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | texts,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
        max_leaves=3,
    ),
)
def test_a_refused_value_is_named_by_its_key(tree, key, value):
    section, name = key.split(".")
    try:
        check(tree | {section: tree[section] | {name: value}})
    except UserError as error:
        assert str(error).startswith(f"{key}=")
        assert "Give " in str(error)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("optimizer=adamm", ["optimizer=adamm", "adam, adamw"]),
        ("model.widht=3", ["model.widht", "model.width"]),
        ("learning_rate=0.1", ["learning_rate", "mean optimizer.lr?"]),
        ("model.batch_size=4", ["model.batch_size", "mean data.batch_size?"]),
        ("trainer.other=3", ["trainer.other", "trainer.max_epochs, trainer.patience"]),
        ("+trainer.other=3", ["trainer.other is not a setting", "max_epochs"]),
        ("output=here", ["output", "hydra.run.dir"]),
        ("optimizer = adam", ["KEY=VALUE", "no space"]),
        ("seed=range(8)", ["seed=range(8)", "Add -m."]),
        ("loss.class_weights=2", ["[brackets]", "above 0"]),
        ("optimizer.lr=-1", ["optimizer.lr=-1", "above 0"]),
        ("optimizer.lr=nan", ["optimizer.lr=nan", "above 0"]),
        ("model.width=0", ["model.width=0", "at least 1"]),
        ("model.width=0 -m seed=1,2", ["model.width=0", "at least 1"]),
        ("accelerator=gpu", ["accelerator=gpu", "auto, cpu"]),
        ("seed=1,2", ["seed=1,2", "-m"]),
        ("-m seed=range(999999)", ["999,999", "50,000"]),
        ("-m seed=1,2 --cfg job", ["--multirun cannot go with --cfg"]),
        ("--resolve", ["--resolve", "--cfg job"]),
        ("--config-path configs", ["--config-path", "use --config-dir"]),
        ("--epochs 3", ["--epochs", "KEY=VALUE"]),
        ("--config-dir nowhere", ["nowhere is not a folder"]),
        ("data=table data.path=nowhere.csv data.target=y", ["nowhere.csv"]),
        ("resume=nowhere", ["nowhere is not the folder of a run"]),
        ("hydra.run.dir=file/run", ["hydra.run.dir=file/run", "write"]),
        ("-m seed=1,2 hydra.sweep.dir=file/run", ["hydra.sweep.dir=file/run", "write"]),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(arguments, said, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    Path("file").touch()
    assert run(["train", *arguments.split()]) == 2
    (message,) = capfd.readouterr().err.splitlines()
    assert all(words in message for words in said), message
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_flags_may_stand_anywhere():
    line = CommandLine.parse(["seed=1,2", "-m", "data.path=a b,c", "-cd", ".", "model=mlp"])
    assert line.for_hydra()[:3] == ["seed=1,2", "data.path='a b',c", "model=mlp"]
    assert sorted(line.for_hydra()[3:]) == ["--config-dir=.", "--multirun"]
