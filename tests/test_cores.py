"""Torch's threads on a crowded machine, which is imitated by the time that they seem to wait."""

import os
import threading
import time

import pytest
import torch

from nnfit import cores
from nnfit.engines.session import threads

pytestmark = pytest.mark.skipif(not cores._can_share(2), reason="needs Linux and two cores")


def confined():
    """The cores of each thread that may not use them all."""
    found = []
    cores._in_team(2, lambda: found.append(os.sched_getaffinity(0)))
    return [each for each in found if each != EVERYWHERE]


EVERYWHERE = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def gradient():
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(8, 8, 3)
    layer(torch.randn(32, 8, 16, 16)).square().sum().backward()
    return layer.weight.grad


def test_crowded_threads_are_kept_apart_with_the_same_results_and_then_let_go(monkeypatch):
    monkeypatch.setattr(cores, "PERIOD", 0.005)
    monkeypatch.setattr(cores, "_waited", lambda _thread: time.monotonic())
    running, deadline = threading.active_count(), time.monotonic() + 60
    with threads(2):
        alone = gradient()
        with pytest.raises(KeyboardInterrupt), cores.sharing_cores():
            while threading.active_count() < running + 2 and time.monotonic() < deadline:
                time.sleep(0.01)  # for the watcher, and the idle team that ends the spinning
            (first, second), crowded = confined(), gradient()
            raise KeyboardInterrupt
    assert first.isdisjoint(second)
    assert torch.equal(crowded, alone)
    assert (confined(), threading.active_count()) == ([], running)


def test_threads_that_never_wait_are_left_alone(monkeypatch):
    monkeypatch.setattr(cores, "PERIOD", 0.005)
    monkeypatch.setattr(cores, "_waited", lambda _thread: 0.0)
    with threads(2), cores.sharing_cores():
        time.sleep(0.05)
        assert confined() == []
