"""The checksums of format 1, by which a run that it left unfinished is recognised.

They hashed the text of classes as those were then, so that text is spelled out here.
"""

import zlib
from pathlib import Path
from typing import Any

import msgspec
import yaml

from nnfit.config import Data
from nnfit.config.composing import Tree
from nnfit.data.dataset import Dataset
from nnfit.evaluation.splits import split
from nnfit.pipeline.plan import Plan
from nnfit.recipe import Recipe
from nnfit.runs.files import damaged
from nnfit.runs.folder import HYDRA, LAUNCH, Launch

FIELDS = {
    "Recipe": "architecture optimizer loss schedule max_epochs batch_size gradient_clip_val "
    "patience replicas",
    "Architecture": "name width depth activation dropout norm init pool embedding bidirectional "
    "source",
    "Optimizer": "name lr weight_decay momentum beta2",
    "Loss": "name delta alpha gamma class_weights",
}
ENCODER_FIELDS = (
    "type input_scale columns header targets standardize sheet channels side white fields tokens "
    "users items augment mirror"
)


def data_checksum(dataset: Dataset) -> str:
    encoder = msgspec.to_builtins(dataset.encoder)
    encoder = {key: value for key, value in encoder.items() if key in ENCODER_FIELDS.split()}
    targets = [{"name": target.name, "classes": target.classes} for target in dataset.targets]
    return dataset.checksum(msgspec.json.encode([encoder, targets]))


def is_older_than(folder: Path, data: Data) -> bool:
    """Whether the data's files were last written before the run in `folder` began."""
    paths = [Path(path).expanduser() for path in (data.path, data.test_path) if path]
    files = (each for path in paths for each in (path, *path.rglob("*")))
    return all(each.stat().st_mtime <= (folder / LAUNCH).stat().st_mtime for each in files)


def has_same_settings(folder: Path, tree: Tree) -> bool:
    """Whether every value that was set then is the same now."""

    def holds(then: Any, now: Any) -> bool:
        if isinstance(then, dict) and isinstance(now, dict):
            return all(holds(value, now.get(key, value)) for key, value in then.items())
        return then is None or then == now

    return holds(_stored_tree(folder), tree)


def has_same_jobs(folder: Path, launch: Launch, plan: Plan) -> bool:
    """Whether the settings still lead to the recipes and the folds that they led to then."""
    recipes = ", ".join(_spelled(ensemble.recipe) for ensemble in plan.ensembles)
    text = f"[{_stored_tree(folder)!r}, [{recipes}]]"
    return launch.settings == f"{zlib.crc32(text.encode()):08x}" and _has_same_folds(plan)


def _has_same_folds(plan: Plan) -> bool:
    """Format 1 took the rows as they came, and cross-validated only tables unless asked to."""
    problem, options = plan.problem, plan.config.validation
    used, given = problem.dataset, problem.given
    if used.encoder != given.encoder or len(used.rows) != len(given.rows):
        return False
    if options.name == "auto" and not used.spec.inputs.is_light:
        options = msgspec.structs.replace(options, name="holdout")
    return split(problem.given, options).crc == problem.split.crc


def _spelled(recipe: Recipe, kind: str = "Recipe") -> str:
    parts = []
    for name in FIELDS[kind].split():
        value, inner = getattr(recipe, name), name.capitalize()
        parts.append(f"{name}={_spelled(value, inner) if inner in FIELDS else repr(value)}")
    return f"{kind}({', '.join(parts)})"


def _stored_tree(folder: Path) -> Tree:
    path = folder / HYDRA / "config.yaml"
    try:
        return yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise damaged(path) from error
