"""What a run shows in TensorBoard."""

import re
import time
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path

import torch
from tensorboard.compat.proto.graph_pb2 import GraphDef

from nnfit.engines.ensemble import Ensemble
from nnfit.engines.logbook import Logbook
from nnfit.pipeline.plan import Plan
from nnfit.pipeline.results import Result
from nnfit.record import Reading, Record
from nnfit.reports.terminal import all_clear
from nnfit.runs.events import EventLog, Setting, clear_events

FLUSH_SECONDS = 2.0
METRICS = {
    "final/train_loss": ("train", "loss"),
    "final/val_loss": ("val", "loss"),
    "final/val_rmse": ("val", "rmse"),
    "final/val_accuracy": ("val", "accuracy"),
}

_graphs: dict[object, GraphDef | None] = {}


class RunEvents:
    """Writes a run's curves as it trains, and its settings and scores at the end."""

    _flushed_at: float

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._start()

    def follow(self, book: Logbook) -> None:
        """Called as an ensemble trains. A short run is written only once, at its end."""
        if time.monotonic() - self._flushed_at >= FLUSH_SECONDS:
            self._catch_up(book)
            self._log.flush()
            self._flushed_at = time.monotonic()

    def finish(self, plan: Plan, result: Result, swept: Mapping[str, str]) -> None:
        if len(plan.ensembles) > 1:  # what was followed may not be the recipe that was chosen
            self._start()
        self._catch_up(result.book)
        log, metrics, step = self._log, result.record.metrics, result.record.history.steps[-1]
        if graph := network_graph(result.book.ensemble):
            log.graph(graph)
        settings = {key: _typed(text) for key, text in swept.items()} | _settings(
            plan, result.record
        )
        log.hparams(settings, ok=metrics.status == "ok")
        final = {
            tag: (getattr(metrics, rows) or {}).get(key) for tag, (rows, key) in METRICS.items()
        }
        final["final/baseline_val_loss"] = metrics.baseline.get("val", {}).get("loss")
        log.reading(step, Reading({tag: v for tag, v in final.items() if v is not None}))
        log.text("findings", _as_markdown(result.record), step)
        log.flush()

    def _start(self) -> None:
        clear_events(self.folder)
        self._log, self._step = EventLog(self.folder), 0
        self._flushed_at = time.monotonic()

    def _catch_up(self, book: Logbook) -> None:
        for step, reading in book.readings.items():
            if step > self._step:
                self._log.reading(step, reading)
                self._step = step


def _settings(plan: Plan, record: Record) -> dict[str, Setting]:
    """Keyed as they are typed, and of one type each whatever the run."""
    recipe, design = record.recipe, record.recipe.architecture
    return {
        "data": plan.config.data.name,
        "model": design.source or design.name,
        "model.width": float(max(design.widths, default=0)),
        "model.depth": float(len(design.widths)),
        "activation": design.activation,
        "optimizer": recipe.optimizer.name,
        "optimizer.lr": float(recipe.optimizer.lr),
        "optimizer.weight_decay": float(recipe.optimizer.weight_decay),
        "trainer.max_epochs": float(recipe.max_epochs),
        "seed": float(plan.config.seed),
    }


def _typed(text: str) -> Setting:
    """A swept number as a number, so that the table sorts and filters by it."""
    return float(text) if re.fullmatch(r"-?\d+(\.\d*)?(e[-+]?\d+)?", text) else text


def _as_markdown(record: Record) -> str:
    """One indented block, in which a column's name cannot turn into markup."""
    lines = [record.verdict, ""]
    for finding in record.metrics.findings:
        place = f" in {finding.layer}" if finding.layer else ""
        lines += [
            f"{finding.kind}{place}: {finding.evidence}",
            f"  try: {' '.join(finding.overrides)}",
        ]
    if not record.metrics.findings:
        lines.append(all_clear(record))
    return "\n".join(f"    {part}" for line in lines for part in line.splitlines() or [""])


def network_graph(ensemble: Ensemble) -> GraphDef | None:
    """Traced once for each architecture. A network that cannot be traced goes without."""
    key = ensemble.recipe.architecture, ensemble.spec
    if key not in _graphs:
        x = ensemble.split.kept.inputs(ensemble.sample()[:2], ensemble.dtype)
        try:
            from torch.utils.tensorboard._pytorch_graph import graph

            with warnings.catch_warnings(action="ignore"), redirect_stdout(None), torch.no_grad():
                _graphs[key] = graph(ensemble.network(ensemble.seed).eval(), x)[0]
        except ImportError, RuntimeError:
            _graphs[key] = None
    return _graphs[key]
