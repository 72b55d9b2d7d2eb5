"""Rules that read a run's evidence. Each compares like with like, so none depends on units."""

import math
from bisect import bisect_right
from typing import NamedTuple

from nnfit.diagnostics.evidence import Evidence

LARGE, TINY = 10.0, 0.05  # initial weights suit inputs of about 1
BLOWN_UP = 100.0  # times the initial loss
UNMOVED = 0.01  # of the weights' size
VANISHED = 3e-3  # of the last layer's gradient
# Shares of a layer: one that explains a poor fit, and one that is a fault by itself.
DEAD, NEARLY_ALL_DEAD = 0.5, 0.9
SATURATED, NEARLY_ALL_SATURATED = 0.5, 0.95


class Fault(NamedTuple):
    kind: str
    layer: str | None
    evidence: str


def diagnose(run: Evidence) -> list[Fault]:
    """The root cause, then any fault that would outlast its cure."""
    if run.diverged_at is not None:
        return [unscaled_inputs(run) or _explosion(run)]
    # Each of these brings on the symptoms of those after it.
    causes = (
        unscaled_inputs,
        vanishing_gradients,
        never_moved,
        held_back,
        saturation,
        blown_up,
        dead_units,
        overshooting,
        linear_collapse,
        stalled,
        underfitting,
        overfitting,
    )
    root = next(filter(None, (rule(run) for rule in causes)), None)
    return list(dict.fromkeys(filter(None, (root, linear_collapse(run), class_imbalance(run)))))


def unscaled_inputs(run: Evidence) -> Fault | None:
    odd = next((s for s in run.scales if s.size > LARGE or 0 < s.spread < TINY), None)
    if odd is None:
        return None
    first = next(iter(run.history.layers("activations", "saturated").items()), None)
    layer, flat = (first[0], first[1][0]) if first else (None, 0.0)
    if run.diverged_at is not None:
        if odd.size <= LARGE:
            return None
        harm = f"The loss stopped being finite by step {run.diverged_at:,}."
    elif flat > SATURATED:
        harm = f"They saturate {flat:.0%} of this layer's outputs from the first step."
    elif run.lags:
        harm = run.shortfall
    else:
        return None
    size = f"reach {odd.size:.3g}" if odd.size > LARGE else f"vary by only {odd.spread:.2g}"
    return Fault(
        "unscaled_inputs",
        layer or _first_layer(run),
        f"The {odd.what} {size}, where the initial weights suit about 1. {harm}",
    )


def blown_up(run: Evidence) -> Fault | None:
    start = run.history.initial_loss
    grew = run.train_curve[run.kept] - start > BLOWN_UP * abs(start)
    return _explosion(run) if grew and run.lags else None


def vanishing_gradients(run: Evidence) -> Fault | None:
    norms = run.history.layers("gradients", "norm")
    if len(norms) < 3 or not run.lags:
        return None
    (layer, firsts), *_, (last_layer, lasts) = norms.items()
    # Read at the start, since a network that has settled has tiny gradients everywhere. An output
    # layer that starts at zero passes none back until its second step.
    at = int(firsts[0] == 0 and len(firsts) > 1)
    first, last = firsts[at], lasts[at]
    if not first < VANISHED * last < math.inf:
        return None
    return Fault(
        "vanishing_gradients",
        layer,
        f"At the start its gradient is {first:.2g}, against {last:.2g} at {last_layer}, so it "
        f"hardly learns. {run.shortfall}",
    )


def held_back(run: Evidence) -> Fault | None:
    """Heavy decay kills units, and a layer of one or two strains them into saturation."""
    if not (run.restraint and run.lags):
        return None
    text = f"{run.restraint} keeps the network from fitting even its training rows."
    return Fault("underfitting", None, f"{text} {run.shortfall}")


def never_moved(run: Evidence) -> Fault | None:
    """The layers are then as they were drawn, and training did nothing to them."""
    return stalled(run) if _travel(run) < UNMOVED else None


def saturation(run: Evidence) -> Fault | None:
    if not (worst := _harmful(run, "saturated", SATURATED, NEARLY_ALL_SATURATED)):
        return None
    layer, start, end = worst
    return Fault(
        "saturation",
        layer,
        f"{end:.0%} of its outputs lie on the activation's flat ends, where no gradient passes "
        f"({start:.0%} at the start). {run.shortfall}",
    )


def dead_units(run: Evidence) -> Fault | None:
    if not (worst := _harmful(run, "dead", DEAD, NEARLY_ALL_DEAD)):
        return None
    layer, start, end = worst
    if end - start < 0.2 and end < NEARLY_ALL_DEAD:
        return None  # up to half of a deep rectifier layer is silent as it is drawn
    return Fault(
        "dead_units",
        layer,
        f"{end:.0%} of its units respond to no row ({start:.0%} at the start). {run.shortfall}",
    )


def overshooting(run: Evidence) -> Fault | None:
    """Steps so long that the loss jumps about, without running away."""
    if not run.lags:
        return None
    start, late = run.history.initial_loss, run.train_curve[run.kept // 2 : run.kept + 1]
    jumps = max(late) - min(late) > 0.5 * abs(min(late)) and max(late[1:], default=0) > late[0]
    return _explosion(run) if jumps or late[-1] - start > 0.5 * abs(start) else None


def linear_collapse(run: Evidence) -> Fault | None:
    if run.linear_layers < 2:
        return None
    return Fault(
        "linear_collapse",
        next(iter(run.history.layers("activations", "std")), None) or _first_layer(run),
        f"With no non-linear activation between them, {run.linear_layers} linear layers can do "
        f"no more than one. {run.shortfall}",
    )


def stalled(run: Evidence) -> Fault | None:
    if not run.lags:
        return None
    steps, errors = run.history.steps, run.errors
    halfway = bisect_right(steps, steps[run.kept] / 2) - 1
    start, end = run.history.initial_loss, run.train_curve[run.kept]
    middle = run.train_curve[halfway] if halfway >= 0 else start
    room = abs(end) * (1 - errors.within_reach / errors.train if errors else 1)
    moved = _travel(run)
    is_falling = middle - end >= 0.1 * min(room, abs(start - end))
    if not (is_falling or moved < 0.1):
        return None
    weights = f", and no layer's weights moved by over {moved:.2%}" if moved < 0.1 else ""
    return Fault(
        "stalled",
        None,
        f"The learning rate is too low or the run too short: in the second half of its "
        f"{steps[run.kept]:,} steps the loss went from {middle:.4g} to {end:.4g}{weights}. "
        f"{run.shortfall}",
    )


def underfitting(run: Evidence) -> Fault | None:
    if not run.lags:
        return None
    return Fault(
        "underfitting",
        None,
        f"The loss has levelled off too high, even on the training rows. {run.shortfall}",
    )


def overfitting(run: Evidence) -> Fault | None:
    """A gap alone is no fault. It is one when stopping sooner, or the line, would do better."""
    errors, (best, share), clearly = run.errors, run.best_stop, run.clearly
    turned = share * clearly < 1 and run.train_curve[run.kept] < run.train_curve[best]
    turn = f"{1 - share:.0%} lower at epoch {run.history.epochs[best]:,.4g}"
    if errors is None:
        lost = (1 / share - 1) * run.history.curves["loss/val"][best] if turned and share else 0
        if lost < 0.02 * abs(run.history.initial_loss):
            return None
        text = f"Held-out loss was {turn}, and rose while training loss fell."
        return Fault("overfitting", None, text)
    if errors.val is None or errors.line_val is None or errors.val < clearly * errors.train:
        return None
    slight = 0.01 * errors.average
    reasons = []
    if errors.val > max(clearly * errors.line_val, errors.line_val + slight):
        reasons.append(f"The {errors.line_name} has {errors.line_val:.3g} on held-out rows.")
    # A good model's curve often drifts up a little from a low point that was partly luck.
    is_good = errors.val * clearly < errors.line_val
    if turned and errors.val * (1 - share) > 2 * slight and not (is_good and share > 2 / 3):
        reasons.append(f"Held-out loss was {turn}.")
    gap = (
        f"The {errors.measure} is {errors.train:.3g} on training rows but {errors.val:.3g} on "
        "held-out rows."
    )
    return Fault("overfitting", None, " ".join([gap, *reasons])) if reasons else None


def class_imbalance(run: Evidence) -> Fault | None:
    if run.rarity is None or run.lags or not run.has_signal:
        return None
    commonest = max(run.rarity.rows)
    missed = [
        (rows, found, name)
        for name, rows, found in zip(*run.rarity, strict=True)
        if 10 <= rows <= commonest / 5 and found < rows / 2
    ]
    if not missed:
        return None
    rows, found, name = max(missed)
    return Fault(
        "class_imbalance",
        None,
        f"Class {name!r} has {rows / sum(run.rarity.rows):.1%} of the rows, and the model finds "
        f"{found:,} of those {rows:,}. A lower threshold finds more, with more false alarms, and "
        "leaves the probabilities as they are.",
    )


def _harmful(
    run: Evidence, statistic: str, much: float, nearly_all: float
) -> tuple[str, float, float] | None:
    worst = run.worst(statistic)
    # With no simple model to go by, a loss that has not even halved is harm enough.
    if worst is None or run.lags or (run.errors is None and run.fall < 0.5):
        return worst if worst and worst[2] >= much else None
    # A fit that leaves next to nothing unexplained has no use for the units that it lost.
    errors = run.errors
    may_gain = errors is None or errors.train > max(errors.within_reach, 0.02 * errors.average)
    return worst if worst[2] >= nearly_all and may_gain and run.has_signal else None


def _explosion(run: Evidence) -> Fault:
    start = run.history.initial_loss
    if run.diverged_at is not None:
        text = (
            f"The loss started at {start:.3g} and stopped being finite by step {run.diverged_at:,}."
        )
    else:
        peak, end = max(run.train_curve), run.train_curve[run.kept]
        text = f"The loss started at {start:.3g}, overshot to {peak:.3g} and ended at {end:.3g}."
    peaks = [
        (max(filter(math.isfinite, curve)), name)
        for name, curve in run.history.layers("gradients", "norm").items()
        if math.isfinite(curve[0])
    ]
    if not peaks:
        return Fault("exploding_gradients", None, text)
    norm, layer = max(peaks)
    return Fault("exploding_gradients", layer, f"{text} This layer's gradient reached {norm:.3g}.")


def _travel(run: Evidence) -> float:
    """How far the most mobile layer's weights can have moved, as a share of their size."""
    steps = run.history.steps[: run.kept + 1]
    spans = [step - before for before, step in zip([0, *steps], steps, strict=False)]
    ratios = run.history.layers("updates", "ratio").values()
    paths = (sum(r * n for r, n in zip(c, spans, strict=False) if r > 0) for c in ratios)
    return max(paths, default=math.nan)


def _first_layer(run: Evidence) -> str | None:
    return next(iter(run.history.layers("gradients", "norm")), None)
