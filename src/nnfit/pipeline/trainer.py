"""The user's callbacks, loggers and flags, as arguments for Lightning's Trainer."""

import inspect
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from nnfit.config import Config
from nnfit.errors import UserError
from nnfit.instantiate import built, instantiate

LIGHTNING = "lightning"  # in a run's folder, for checkpoints and profiles that the user asked for
SET_ELSEWHERE = {
    "accelerator": "Choose it with accelerator=.",
    "callbacks": "Give +callbacks.NAME._target_=CLASS.",
    "logger": "Choose it with logger=.",
    **dict.fromkeys(("strategy", "plugins", "use_distributed_sampler"), "trainer.devices sets it."),
}


def needs_trainer(config: Config) -> str | None:
    """Why only the standard engine can do what the config asks of the Trainer."""
    asked = {
        "callbacks.": config.callbacks,
        "logger.": config.logger,
        "trainer.": config.trainer.flags,
    }
    keys = (section + key for section, entries in asked.items() for key in entries)
    return next((f"{key} acts on one network's Trainer" for key in keys), None)


def trainer_options(config: Config, folder: Path) -> dict[str, Any]:
    """New callbacks and loggers, which write in the run's folder unless they are told otherwise."""
    if not needs_trainer(config):
        return {}
    options = {"default_root_dir": str(folder / LIGHTNING)} | built(config.trainer.flags)
    options["callbacks"] = [instantiate(choice) for choice in config.callbacks.values()]
    loggers = [instantiate(choice, save_dir=str(folder)) for choice in config.logger.values()]
    return options | ({"logger": loggers} if loggers else {})


def check_trainer_options(config: Config) -> None:
    """Refuse a flag that the Trainer lacks, and a class that cannot be built or is no callback."""
    import lightning as L

    known = inspect.signature(L.Trainer).parameters
    for key, value in config.trainer.flags.items():
        if key in SET_ELSEWHERE or key not in known:
            own = ", ".join(name for name in config.trainer.__struct_fields__ if name != "flags")
            way = SET_ELSEWHERE.get(key, f"Choose from: {own}, or a flag of Lightning's Trainer.")
            raise UserError(f"trainer.{key} is not a setting here. {way}")
        try:
            with suppress(TypeError):  # of a flag that also takes an object, which Lightning checks
                msgspec.convert(value, known[key].annotation)
        except msgspec.ValidationError as error:
            raise UserError(f"trainer.{key}={value} does not suit the Trainer. {error}.") from None
    with TemporaryDirectory() as folder:
        options = trainer_options(config, Path(folder))
    for group, kind in (("callbacks", L.Callback), ("logger", L.pytorch.loggers.Logger)):
        for name, made in zip(getattr(config, group), options.get(group, ()), strict=True):
            if not isinstance(made, kind):
                raise UserError(f"{group}.{name} is not a subclass of Lightning's {kind.__name__}.")
