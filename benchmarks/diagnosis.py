"""Does the diagnosis name a planted fault, leave a healthy run alone, and give advice that works?

    python benchmarks/diagnosis.py [--half reporting|tuning] [--seed N]

Thresholds may be set on the tuning half only. A seed draws new weights, splits and tables.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import torch

from diagnosis_cases import HALVES, HEALTHY, Case, cases, command, generate
from harness import DATA
from nnfit.config.composing import compose
from nnfit.engines.logbook import Logbook
from nnfit.engines.session import Session
from nnfit.engines.stacked.engine import fit_stacked
from nnfit.engines.standard import fit_standard
from nnfit.pipeline.plan import Planner
from nnfit.pipeline.results import conclude
from nnfit.record import Metrics


class Trial(NamedTuple):
    case: Case
    before: Metrics
    after: Metrics | None  # with the first finding's overrides

    @property
    def named(self) -> str:
        return self.before.findings[0].kind if self.before.findings else HEALTHY

    @property
    def lowers_loss(self) -> bool:
        if self.after is None or self.after.status != "ok":
            return False
        return self.before.status == "diverged" or self.after.val["loss"] < self.before.val["loss"]

    @property
    def keeps_promise(self) -> bool:
        """A threshold promises balanced accuracy. All other advice promises a lower loss."""
        if self.named != "class_imbalance" or self.after is None or self.after.status != "ok":
            return self.lowers_loss
        return self.after.val["balanced_accuracy"] > self.before.val["balanced_accuracy"]


def train(planner: Planner, overrides: list[str]) -> Metrics:
    plan = planner.plan(compose(overrides)[0].config)
    books = [Logbook(ensemble) for ensemble in plan.ensembles]
    for book in books:
        if plan.engine == "stacked":
            fit_stacked([book], Session())
        else:
            fit_standard(book, Session())
    return conclude(plan, books, "").record.metrics


def attempt(planner: Planner, case: Case, overrides: list[str]) -> Trial:
    before = train(planner, overrides)
    if case.kind == HEALTHY or not before.findings:
        return Trial(case, before, None)
    return Trial(case, before, train(planner, overrides + before.findings[0].overrides))


def report(trials: list[Trial]) -> None:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.case.kind].append(trial)
    healthy = groups.pop(HEALTHY)
    groups["all faults"] = [trial for trial in trials if trial.case.kind != HEALTHY]
    print("| Planted | Runs | Named first | Lower held-out loss | Advice kept its promise |")
    print("|---|---|---|---|---|")
    for kind, group in groups.items():
        marks = [(t.named == t.case.kind, t.lowers_loss, t.keeps_promise) for t in group]
        cells = (f"{sum(hits)} ({sum(hits) / len(group):.0%})" for hits in zip(*marks, strict=True))
        print(f"| {kind} | {len(group)} | {' | '.join(cells)} |")
    alarms = sum(trial.named != HEALTHY for trial in healthy)
    share = alarms / len(healthy)
    print(f"\nHealthy runs with a finding: {alarms} of {len(healthy)} ({share:.1%}).\n")
    for trial in trials:
        if trial.named != trial.case.kind or (trial.after and not trial.keeps_promise):
            said = "; ".join(f"{f.evidence} {' '.join(f.overrides)}" for f in trial.before.findings)
            print(f"- {trial.case.kind}, `{trial.case.line}`: {trial.named}. {said}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--half", choices=HALVES, default="reporting")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(1)
    planner = Planner()
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder), options.seed)
        report(
            [
                attempt(planner, case, command(case, DATA, Path(folder), options.seed))
                for case in cases()
                if case.half == options.half
            ]
        )


if __name__ == "__main__":
    main()
