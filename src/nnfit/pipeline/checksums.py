"""Checksums of all that a run's result depends on, so that it resumes only as it began."""

import zlib
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from nnfit.config.composing import Composed, Tree
from nnfit.errors import UserError
from nnfit.pipeline import format1
from nnfit.pipeline.plan import Plan
from nnfit.runs import folder as files

_fields = cache(structs.fields)


def checksums(composed: Composed, plan: Plan) -> dict[str, str]:
    """Under the names that a `Launch` keeps them by."""
    settings = [
        structs.replace(composed.as_typed, resume=None),
        *(ensemble.recipe for ensemble in plan.ensembles),
    ]
    crc = zlib.crc32(msgspec.json.encode(values(settings), order="sorted"), plan.problem.split.crc)
    return {"data": plan.problem.checksum, "settings": f"{crc:08x}", "origin": plan.origin}


def values(item: Any) -> Any:
    """Plain values, less the fields at their defaults. So a class may be renamed, and its fields
    reordered or added to, without a change here."""
    if isinstance(item, Struct):
        given = ((field, getattr(item, field.name)) for field in _fields(type(item)))
        return {f.encode_name: values(value) for f, value in given if value != f.default}
    if isinstance(item, dict):
        return {str(key): values(value) for key, value in item.items()}
    return [values(each) for each in item] if isinstance(item, list | tuple) else item


def check_unchanged(folder: Path, composed: Composed, plan: Plan) -> bool:
    """Refuse to resume if the data, the settings or the starting model have changed. Returns
    whether the checkpoints still fit: those of an earlier nnfit may be of other defaults."""
    if not (folder / files.LAUNCH).exists():
        return True
    launch, fits = files.read_launch(folder), True
    if launch.origin not in ("", plan.origin):
        start = plan.config.model.start_from
        changed = f"model in model.start_from={start}" if start else "pretrained backbone"
        raise UserError(
            f"The {changed} has changed since {folder} was started, so it cannot be resumed. "
            "Restore that model, or start a new run."
        )
    if not launch.data:  # it was stopped before it had read its rows
        return True
    if launch.format == 1:
        same_data = launch.data == format1.data_checksum(plan.problem.given)
        same_settings = format1.has_same_settings(folder, _given(composed.tree))
        fits = same_data and same_settings and format1.has_same_jobs(folder, launch, plan)
        same_data |= format1.is_older_than(folder, plan.config.data)  # then only read otherwise
    else:
        now = checksums(composed, plan)
        same_data, same_settings = launch.data == now["data"], launch.settings == now["settings"]
    if not same_data:
        raise UserError(
            f"The data has changed since {folder} was started, or another version of nnfit read "
            "it otherwise, so it cannot be resumed. Restore the data, or start a new run."
        )
    if not same_settings:
        raise UserError(
            f"The settings have changed since {folder} was started, through a config "
            "file, an interpolation or another version of nnfit, so it cannot be resumed. "
            f"They were those in {folder / files.HYDRA / 'config.yaml'}."
        )
    return fits


def _given(tree: Tree) -> Tree:
    """Without the values that are left to the data, which format 1 spelled out for some."""
    given = ((key, value) for key, value in tree.items() if value not in (None, "auto"))
    return {key: _given(value) if isinstance(value, dict) else value for key, value in given}
