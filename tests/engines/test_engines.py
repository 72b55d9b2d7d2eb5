import sys
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from itertools import chain

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs
from torch import nn
from torch.testing import assert_close

from nnfit.config.composing import compose
from nnfit.data import tables
from nnfit.data.batches import NO_ROW, shuffled, steps_per_epoch
from nnfit.data.thermometer import CELSIUS, READINGS
from nnfit.engines.logbook import Logbook
from nnfit.engines.session import Session, threads
from nnfit.engines.stacked import descent
from nnfit.engines.stacked.engine import fit_stacked
from nnfit.engines.stacked.flat import KeyedDropout
from nnfit.engines.stacked.graphs import quick_tanh, trace_stack
from nnfit.engines.stacked.stacks import STACK_JOBS, form_stacks, seconds
from nnfit.engines.standard import fit_standard
from nnfit.networks.layers import ACTIVATIONS
from nnfit.pipeline.plan import Planner

EXACT = "trainer.precision=64", "trainer.max_epochs=200", "validation=none"
CLOSE = {"atol": 1e-8, "rtol": 0}


def job_for(*overrides, frame=None):
    config = compose(overrides)[0].config
    return (
        Planner(None if frame is None else tables.load(config.data, frame))
        .plan(config)
        .ensembles[0]
    )


def stacked(job):
    fit_stacked([book := Logbook(job)], session := Session())
    assert not any("could not" in note for note in session.notes)
    return book


def traced(job):
    return stacked(replace(job, hardware=replace(job.hardware, compile=False)))


def standard(job):
    fit_standard(book := Logbook(job), Session())
    return book


def assert_alike(first, second, **tolerance):
    assert_close(first.kept_weights(), second.kept_weights(), **tolerance)
    assert first.history().steps == second.history().steps
    assert first.history().curves.keys() == second.history().curves.keys()
    for tag in first.history().curves:
        if tag.startswith(("loss", "gradients")):
            assert first.history().curves[tag] == pytest.approx(second.history().curves[tag], 1e-3)


@pytest.fixture(scope="module")
def mixed():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(53, 3)), columns=list("abc"))
    frame["kind"] = rng.choice(list("pqr"), 53)
    frame["y"] = frame.a * frame.b + (frame.kind == "p")
    return frame.assign(label=np.where(frame.c + rng.normal(size=53) > 0, "up", "down"))


TUNED = "optimizer.lr=0.0005 optimizer.momentum=0.8 optimizer.weight_decay=0.01"
REFERENCES = {
    "sgd": partial(torch.optim.SGD, lr=0.001),
    "adam": partial(torch.optim.Adam, lr=0.01),
    "adamw": partial(torch.optim.AdamW, lr=0.01),
    "rmsprop": partial(torch.optim.RMSprop, lr=0.001),
    f"sgd {TUNED}": partial(torch.optim.SGD, lr=0.0005, momentum=0.8, weight_decay=0.01),
    f"adam {TUNED}": partial(torch.optim.Adam, lr=0.0005, betas=(0.8, 0.999), weight_decay=0.01),
    f"adamw {TUNED}": partial(torch.optim.AdamW, lr=0.0005, betas=(0.8, 0.999), weight_decay=0.01),
    f"rmsprop {TUNED}": partial(torch.optim.RMSprop, lr=0.0005, momentum=0.8, weight_decay=0.01),
}


@pytest.mark.parametrize("options", REFERENCES)
def test_both_engines_agree_with_a_bare_loop(options):
    """At rates where training does not oscillate. Where it does, the bare loop itself moves by
    more than the tolerance when an input changes in its last bit."""
    torch.manual_seed(7)
    network = nn.Sequential(nn.Linear(1, 13), nn.Tanh(), nn.Linear(13, 1)).double()
    x, y = torch.tensor([READINGS, CELSIUS], dtype=torch.float64)[..., None]
    optimizer = REFERENCES[options](network.parameters())
    for _ in range(200):
        optimizer.zero_grad()
        nn.functional.mse_loss(network(0.1 * x), y).backward()
        optimizer.step()
    job = job_for(*EXACT, *f"optimizer={options}".split(), "seed=7")
    for book in (stacked(job), traced(job), standard(job)):
        weights = list(book.kept_weights()[0].values())
        assert_close(weights, list(network.state_dict().values()), **CLOSE)


@pytest.mark.parametrize(
    "options",
    [
        *(f"activation={name}" for name in ACTIVATIONS),
        "loss=mae",
        "loss=huber loss.delta=2",
        "model=residual model.depth=2 model.norm=layer model.init=xavier",
        "model=branched model.width=[20,5] model.init=kaiming",
        "trainer.gradient_clip_val=0.5 schedule=one_cycle",
        "data.batch_size=4 schedule=cosine validation=kfold",
        "data.batch_size=1 schedule=step validation=holdout model.replicas=2",
        "validation=kfold trainer.patience=3 optimizer.lr=0.5",
    ],
)
def test_the_engines_agree_on_the_thermometer(options):
    job = job_for(*EXACT, "trainer.max_epochs=30", *options.split())
    first, second = stacked(job), standard(job)
    assert_alike(first, second, **CLOSE)
    assert_alike(traced(job), second, **CLOSE)
    if job.split.folds:
        assert_close(first.held_out_predictions(), second.held_out_predictions(), **CLOSE)


@pytest.mark.parametrize(
    "options",
    [
        "model=embedded data.target=y",
        "model=binned data.target=y model.dropout=0",
        "model=smooth data.target=[y,label] model.dropout=0 model.width=2 model.embedding=1",
        "model=multitask data.target=[y,label]",
        "model=mlp data.target=label loss=focal",
    ],
)
def test_the_engines_agree_on_a_table(mixed, options):
    small = "trainer.max_epochs=5", "model.width=12", "validation=holdout"
    job = job_for("data=table", *EXACT, *small, *options.split(), frame=mixed)
    assert_alike(stacked(job), reference := standard(job), **CLOSE)
    assert_alike(traced(job), reference, **CLOSE)


def weighted(job, weights):
    dataset = job.split.kept.dataset
    dataset = replace(dataset, rows=replace(dataset.rows, weights=torch.tensor(weights).double()))
    folds = {fold: replace(fold, dataset=dataset) for fold in (*job.split.folds, job.split.kept)}
    split = replace(job.split, folds=tuple(map(folds.get, job.split.folds)))
    return replace(job, split=replace(split, kept=folds[job.split.kept]))


def test_the_engines_weigh_rows_alike(mixed):
    small = "trainer.max_epochs=5", "model=mlp", "model.width=12", "validation=holdout"
    job = job_for("data=table", "data.target=y", *EXACT, *small, frame=mixed)
    job = weighted(job, np.linspace(0.1, 9, len(mixed)))
    assert_alike(stacked(job), standard(job), **CLOSE)


def test_whole_weights_equal_repeated_rows_under_marquardt(mixed):
    options = "data=table", "data.target=y", "model=linear", "optimizer=lm", "validation=none"
    options += "data.standardize=false", "trainer.max_epochs=40"
    counts, frame = np.arange(len(mixed)) % 4 + 1, mixed[["a", "b", "c", "y"]]
    frame = frame.assign(y=frame.y + 3 * frame.a - 2 * frame.b + 4 * frame.c)
    once = weighted(job_for(*options, frame=frame), counts)
    repeated = job_for(*options, frame=frame.loc[frame.index.repeat(counts)])
    assert_close(stacked(once).kept_weights(), stacked(repeated).kept_weights(), atol=1e-6, rtol=0)


@pytest.mark.parametrize(("power", "stop"), [(0.2, 200), (2, None)])
def test_a_job_stops_once_it_cannot_catch_up_with_its_rival(power, stop):
    job = job_for("trainer.max_epochs=1000", "trainer.patience=100", "validation=kfold")
    rival = job.split.kept.dataset.rows.targets[job.split.held_out] + 1  # whose loss is 1
    book, step = Logbook(replace(job, rival=rival)), 0
    while not book.is_over(step):
        step += 50
        loss = 10 * (200 / step) ** power
        book.add_held_out(step, loss * len(rival), len(job.split.folds))
    assert book.stopped_at == stop


def test_the_engines_record_the_same_statistics():
    job = job_for(*EXACT, "activation=relu", "model.depth=2")
    first, second = stacked(job).history().curves, standard(job).history().curves
    assert first == {tag: pytest.approx(curve, 1e-4, 1e-7) for tag, curve in second.items()}


@pytest.mark.parametrize("engine", [stacked, standard])
def test_recording_changes_no_result(engine):
    options = "trainer.max_epochs=50", "model.dropout=0.2", "validation=none"
    watched, unwatched = (engine(job_for(*options, f"trainer.record={on}")) for on in (True, False))
    assert_close(watched.kept_weights(), unwatched.kept_weights(), atol=0, rtol=0)
    assert len(watched.history().curves) > len(unwatched.history().curves) == 1


@pytest.mark.parametrize(
    "options",
    [
        "model=mlp model.width=[128,70] model.dropout=0.1 activation=gelu data.target=y",
        "model=binned data.target=[y,label]",
        "model=embedded activation=softplus data.target=label",
    ],
)
def test_the_compiled_step_agrees_with_the_traced_one_in_float32(mixed, options):
    brief = "trainer.max_epochs=5", "optimizer=sgd", "validation=holdout"
    job = job_for("data=table", *brief, *options.split(), frame=mixed)
    assert_alike(stacked(job), traced(job), atol=1e-5, rtol=0)


@settings(max_examples=6)
@given(
    st.sampled_from(["mlp", "residual", "branched", "embedded", "binned", "smooth", "linear"]),
    st.sampled_from([["a"], ["kind"], ["a", "b", "c"], ["a", "kind", "id"]]),
    st.sampled_from(["y", "label"]),
    st.sampled_from(list(ACTIVATIONS)),
    st.integers(1, 40),
    st.integers(1, 60),
)
def test_every_network_compiles_on_every_kind_of_table(model, inputs, target, layer, width, batch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(900, 4)), columns=list("abcy"))
    frame["kind"], frame["label"] = rng.choice(list("pqr"), (2, 900))
    frame["id"] = [f"site {n % 220}" for n in rng.permutation(900)]
    options = f"model={model}", f"activation={layer}", f"model.width={width}", "optimizer=sgd"
    options += f"data.target={target}", f"data.batch_size={batch + 40}", "trainer.max_epochs=1"
    job = job_for("data=table", *EXACT, *options, frame=frame[[*inputs, target]])
    assert_alike(stacked(job), traced(job), **CLOSE)


def test_a_job_trains_to_the_same_bits_alone_and_among_others():
    options = "trainer.max_epochs=40", "model.width=[20,9]", "activation=silu", "data.batch_size=4"
    options += ("optimizer=sgd",)
    jobs = [
        job_for(*options, f"seed={n}", f"optimizer.lr={lr}")
        for n, lr in enumerate([1e9, 1e-4, 1e-3])
    ]
    fit_stacked(books := [Logbook(job) for job in jobs], Session())
    assert books[0].diverged_at
    alone = stacked(jobs[-1])
    assert_close(books[-1].kept_weights(), alone.kept_weights(), atol=0, rtol=0)
    assert_close(books[-1].held_out_predictions(), alone.held_out_predictions(), atol=0, rtol=0)


def test_a_traced_stack_in_tiles_of_unequal_size_agrees_with_the_compiled_one(monkeypatch):
    job = job_for(*EXACT, "trainer.max_epochs=5", "validation=loo", "data.batch_size=4")
    monkeypatch.setattr(descent, "TILE", 5 * job.batch_size * job.size.units)
    with threads(1):
        job = replace(job, recipe=structs.replace(job.recipe, replicas=2))
        assert_alike(traced(job), stacked(job), **CLOSE)


def test_training_goes_on_without_llvm(monkeypatch):
    job, session = job_for("trainer.max_epochs=30", "model.width=3"), Session()
    monkeypatch.setitem(sys.modules, "nnfit.engines.stacked.native.kernel", None)
    fit_stacked([book := Logbook(job)], session)
    assert_alike(book, traced(job), atol=0, rtol=0)
    assert "could not be compiled" in session.notes[0]


def test_the_quick_forms_of_tanh_and_bmm_match_the_plain_ones():
    x = torch.linspace(-20, 20, 100_001)
    assert_close(quick_tanh(x).double(), x.double().tanh(), atol=4e-7, rtol=0)
    a, b = torch.randn(2, 256, 128), torch.randn(2, 128, 128)
    assert_close(trace_stack(torch.bmm, [a, b])(a, b), a @ b, atol=1e-3, rtol=0)


@pytest.mark.parametrize("sizes", [(3, 5, 1), (20, 7, 24), (8, 32, 64), (128, 256, 128)])
def test_a_traced_product_is_right_when_its_transpose_is_folded_in(sizes):
    def flat_gradient(x, errors):
        return torch.bmm(x.mT, errors).mT.flatten(1)

    inputs, rows, outputs = sizes
    x, errors = torch.randn(2, rows, inputs), torch.randn(2, rows, outputs)
    graph = trace_stack(flat_gradient, [torch.zeros_like(x), torch.zeros_like(errors)])
    assert_close(graph(x, errors), flat_gradient(x, errors), atol=1e-3, rtol=0)


@cache
def job_of_width(width):
    return job_for(f"model.width={width}", "validation=none")


@given(st.lists(st.integers(1, 600), min_size=1, max_size=4), st.integers(1, 16))
def test_stacks_hold_every_job_once_and_none_keeps_the_other_workers_waiting(counts, workers):
    groups = [
        [replace(job_of_width(8 << power), seed=seed) for seed in range(count)]
        for power, count in enumerate(counts)
    ]
    stacks = form_stacks(list(chain(*groups)), workers)
    assert Counter(chain(*stacks)) == Counter(chain(*groups))
    share = sum(map(seconds, groups)) / workers
    for jobs in stacks:
        assert len({job.recipe.architecture for job in jobs}) == 1
        assert len(jobs) <= STACK_JOBS
        assert seconds(jobs) <= 1.3 * share + seconds(jobs[:1])


def test_keyed_dropout_drops_its_share_afresh_for_each_key():
    layer, masks = KeyedDropout(0.3, salt=0), []
    for key in (123_456_789, -987_654_321):
        layer.key.fill_(key)
        masks.append(layer(torch.ones(200, 200)))
    assert masks[0].mean().item() == pytest.approx(1, abs=0.02)
    assert ((masks[0] == 0) & (masks[1] == 0)).float().mean().item() == pytest.approx(
        0.09, abs=0.01
    )


@given(st.integers(1, 300), st.integers(1, 64), st.integers(0, 2**32 - 1))
def test_an_epoch_is_one_pass_in_batches_of_near_equal_size(rows, batch_size, seed):
    steps = steps_per_epoch(rows, batch_size)
    batches = shuffled(rows, [seed], 0, steps, -(-rows // steps))[0]
    sizes = (batches != NO_ROW).sum(dim=1)
    assert sorted(batches[batches != NO_ROW].tolist()) == list(range(rows))
    assert sizes.max() <= min(batch_size, sizes.min() + 1)
