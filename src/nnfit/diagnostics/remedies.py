"""For each kind of fault, the overrides to add to the command that was run."""

import math
import re
from dataclasses import dataclass

from nnfit.choices import is_code
from nnfit.config import Config, Data
from nnfit.diagnostics.evidence import Evidence
from nnfit.recipe import Optimizer, Recipe
from nnfit.spec import Images, Inputs

Overrides = dict[str, object]

# Rates at which a small network on standardized data learns briskly and stays stable.
USUAL_LR = {"sgd": 0.01, "adam": 0.01, "adamw": 0.01, "rmsprop": 0.003}
ENOUGH_STEPS = {"lbfgs": 20, "lm": 100}
ENOUGH_GRADIENT_STEPS = 500
# Their cures set a network free to learn, and so to learn a handful of rows by heart.
REVIVALS = ("unscaled_inputs", "saturation", "dead_units")
HANDFUL = 30  # held-out rows
DESIGN = re.compile(r"activation|model(?!\.dropout)")

# For a network of the user's own, which has no command to add to.
IN_WORDS = {
    "unscaled_inputs": "standardize each input to mean 0 and standard deviation 1.",
    "exploding_gradients": "a fifth of the learning rate, and Trainer(gradient_clip_val=1).",
    "vanishing_gradients": "ReLU with Kaiming initialization, normalization, or skip connections.",
    "saturation": "a lower learning rate, or an activation with no upper bound such as SiLU.",
    "dead_units": "a lower learning rate, and LeakyReLU.",
    "linear_collapse": "an activation between the layers, or a single layer.",
    "stalled": "a higher learning rate, or more epochs.",
    "underfitting": "a wider network, or less weight decay and dropout.",
    "overfitting": "early stopping, weight decay, or a smaller network.",
}


@dataclass(frozen=True)
class Remedies:
    """A method for each kind of fault, under its name."""

    run: Evidence
    recipe: Recipe
    inputs: Inputs
    config: Config

    def overrides(self, kind: str) -> list[str]:
        changes: Overrides = getattr(self, kind)()
        if kind in REVIVALS and self._would_overfit:
            changes["trainer.patience"] = self._patience
        if self.run.blended and kind != "class_imbalance":  # a threshold changes no training
            # Naming the leading recipe keeps the change from being blended away.
            design, optimizer = self.recipe.architecture, self.recipe.optimizer
            changes = {"model": design.name, "optimizer": optimizer.name} | changes
            if self.recipe.patience:  # which a named recipe would not have
                changes.setdefault("trainer.patience", self.recipe.patience)
        changes |= dict.fromkeys(self._outranking(changes), "null")
        if self.config.model.start_from or self.inputs.is_pretrained:  # the design is given
            changes = {key: value for key, value in changes.items() if not DESIGN.match(key)}
            changes = changes or (self.stalled() if kind == "underfitting" else self._slower())
        return [f"{key}={_typed(value)}" for key, value in changes.items()]

    def unscaled_inputs(self) -> Overrides:
        if self.config.data.standardize:  # then it is the thermometer's fixed factor
            scale: Overrides = {"data.input_scale": Data(name="thermometer").input_scale}
        else:
            scale = {"data.standardize": "true"}
        # A rate that was lowered to survive large inputs is far too low for scaled ones.
        return scale | self._usual_rate()

    def exploding_gradients(self) -> Overrides:
        if self._usual_lr is None:
            return self._to_adam()
        # Adam's steps do not grow with the gradient, so clipping would not shorten them.
        clip = {"trainer.gradient_clip_val": 1} if self.recipe.optimizer.name == "sgd" else {}
        return self._slower() | clip

    def vanishing_gradients(self) -> Overrides:
        if self.inputs.is_light:
            signal: Overrides = {"activation": "tanh", "model.init": "xavier"}
        elif isinstance(self.inputs, Images):
            signal = {"activation": "relu", "model.init": "kaiming", "model.norm": "batch"}
        else:
            signal = {"activation": "relu", "model.depth": 1}
        if self.recipe.optimizer.name == "sgd":  # its steps grow with the gradient that is restored
            signal["trainer.gradient_clip_val"] = 1
        return signal | self._usual_rate()

    def saturation(self) -> Overrides:
        return self._slower() if self._is_fast else {"activation": "silu"}

    def dead_units(self) -> Overrides:
        # SGD's steps grow with the loss, so even its usual rate can be what killed them.
        too_fast = self._is_fast or self.recipe.optimizer.name == "sgd"
        return {"activation": "leaky_relu"} | (self._slower() if too_fast else {})

    def linear_collapse(self) -> Overrides:
        if self.inputs.is_light and not self.run.lags and not self._curves_help:
            return {"model": "linear"}
        return {"activation": "relu"}

    def stalled(self) -> Overrides:
        recipe, history = self.recipe, self.run.history
        changes = self._usual_rate()
        enough = ENOUGH_STEPS.get(recipe.optimizer.name, ENOUGH_GRADIENT_STEPS)
        epochs = max(math.ceil(enough / history.steps_per_epoch), recipe.max_epochs)
        if recipe.patience and history.epochs[-1] < recipe.max_epochs:
            changes["trainer.patience"] = 10 * recipe.patience
        if not changes:
            epochs = max(epochs, 4 * recipe.max_epochs)
        return changes | ({"trainer.max_epochs": epochs} if epochs > recipe.max_epochs else {})

    def underfitting(self) -> Overrides:
        design, optimizer = self.recipe.architecture, self.recipe.optimizer
        changes: Overrides = {}
        if optimizer.weight_decay > firm_decay(optimizer):
            changes["optimizer.weight_decay"] = 0
        if design.dropout > 0.3:
            changes["model.dropout"] = 0.1
        if changes:
            return changes
        if self._is_line:
            errors = self.run.errors
            if errors and errors.line_train < 1.1 * errors.within_reach:
                return self.stalled()  # a line would do; this one has not arrived
            return {"model": "mlp", "activation": "relu", "model.width": self._roomy}
        if min(design.widths) < self._roomy:
            return {"model.width": self._roomy} | self._usual_rate()
        return self._slower() if self._is_fast else self.stalled()

    def overfitting(self) -> Overrides:
        errors, (best, share) = self.run.errors, self.run.best_stop
        assert errors and errors.val is not None and errors.line_val is not None
        # The lowest point of a curve owes something to luck, so a near tie goes to the line.
        line_wins = errors.line_val < min(share * self.run.clearly, 1) * errors.val
        if self.inputs.is_light and not self._is_line and line_wins:
            return {"model": "linear"}
        if share < 0.9:
            epoch = math.ceil(self.run.history.epochs[best])
            return {"trainer.patience": max(epoch, self._patience)}
        optimizer = self.recipe.optimizer
        return {"optimizer.weight_decay": max(3 * optimizer.weight_decay, firm_decay(optimizer))}

    def class_imbalance(self) -> Overrides:
        return {"threshold.recall": 0.8}

    def _outranking(self, changes: Overrides) -> list[str]:
        """The keys that name the user's own code, and would outrank a built-in choice."""
        design, keys = self.recipe.architecture, []
        if "model" in changes and design.source:
            keys += ["model.source", "model._target_"]
        choices = {"activation": design.activation, "optimizer": self.recipe.optimizer.name}
        return keys + [f"{g}._target_" for g in choices if g in changes and is_code(choices[g])]

    @property
    def _is_line(self) -> bool:
        return self.recipe.architecture.is_linear

    @property
    def _would_overfit(self) -> bool:
        rows = self.run.errors.held_out_rows if self.run.errors else 0
        return 0 < rows < HANDFUL and not self._is_line and not self.recipe.patience

    @property
    def _patience(self) -> int:
        return max(self.recipe.max_epochs // 10, 3)

    @property
    def _curves_help(self) -> bool:
        errors = self.run.errors
        return errors is not None and errors.within_reach < 0.9 * errors.line_train

    @property
    def _roomy(self) -> int:
        return 16 if self.recipe.optimizer.is_marquardt else 64

    @property
    def _usual_lr(self) -> float | None:
        """None for the optimizers that find their own step length."""
        usual = USUAL_LR.get(self.recipe.optimizer.name)
        return usual if usual is None or self.inputs.is_light else 0.3 * usual

    @property
    def _is_fast(self) -> bool:
        return self.recipe.optimizer.lr > 2 * (self._usual_lr or math.inf)

    def _usual_rate(self) -> Overrides:
        """Nothing if the rate is near the usual one already."""
        usual = self._usual_lr
        if usual is None or usual / 5 <= self.recipe.optimizer.lr <= 5 * usual:
            return {}
        return {"optimizer.lr": usual}

    def _slower(self) -> Overrides:
        return {"optimizer.lr": min(self.recipe.optimizer.lr / 5, self._usual_lr or math.inf)}

    def _to_adam(self) -> Overrides:
        """A typed rate or length would outlast the change of optimizer, so both are given."""
        epochs = math.ceil(2 * ENOUGH_GRADIENT_STEPS / self.run.history.steps_per_epoch)
        return {"optimizer": "adam", "optimizer.lr": 0.003, "trainer.max_epochs": epochs}


def firm_decay(optimizer: Optimizer) -> float:
    """A weight decay that is felt. AdamW's does not pass through the gradient's normalization, so
    it has to be far larger."""
    return 0.5 if optimizer.name == "adamw" else 0.005


def _typed(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_typed, value))}]"
    return f"{value:.3g}" if isinstance(value, float) else str(value)
