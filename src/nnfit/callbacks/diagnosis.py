"""The diagnosis, for a Trainer and a network of the user's own."""

import math

import lightning as L

from nnfit.callbacks.stats import ActivationStats, writers
from nnfit.diagnostics.evidence import Evidence
from nnfit.diagnostics.findings import diagnose
from nnfit.diagnostics.remedies import IN_WORDS
from nnfit.record import Finding


class Diagnosis(ActivationStats):
    """Says why a network is not learning: `Trainer(callbacks=[nnfit.Diagnosis()])`.

    It records as `ActivationStats` does. After `fit`, see `findings` and `history`.
    """

    def __init__(self, monitor: str | None = None, verbose: bool = True) -> None:
        super().__init__(monitor)
        self.verbose = verbose
        self.findings: list[Finding] = []

    def on_train_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        super().on_train_end(trainer, module)
        history, notes = self.history, self._notes
        if "loss/train" not in history.curves:
            self.findings, summary = [], "No diagnosis: no training step gave a loss."
        else:
            losses = ((s, r.scalars.get("loss/train", 0)) for s, r in notes.readings.items())
            run = Evidence(
                history,
                diverged_at=next((s for s, loss in losses if not math.isfinite(loss)), None),
                scales=(notes.scale,) if notes.scale else (),
                linear_layers=notes.linear_layers,
            )
            self.findings = [Finding(*fault, overrides=[]) for fault in diagnose(run)]
            summary = "\n".join(map(_in_words, self.findings)) or "Training looks healthy."
        for writer in writers(trainer):
            writer.add_text("findings", summary, trainer.global_step)
        if self.verbose and trainer.is_global_zero:
            print(summary)


def _in_words(finding: Finding) -> str:
    place = f" in {finding.layer}" if finding.layer else ""
    return f"Finding: {finding.kind}{place}\n  {finding.evidence}\n  Try: {IN_WORDS[finding.kind]}"
