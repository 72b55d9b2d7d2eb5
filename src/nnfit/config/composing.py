"""Hydra's side of a run: where conf/ is, composing from it, and the .hydra/ folder."""

import pickle
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property, lru_cache
from pathlib import Path
from textwrap import indent
from traceback import walk_tb
from typing import Any, Self

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override, setup_globals
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from msgspec.structs import fields, replace
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nnfit.choices import BUILT_IN
from nnfit.config import Config, check
from nnfit.config.checking import Tree
from nnfit.config.data import PATH_KEYS
from nnfit.errors import UserError
from nnfit.runs.files import write
from nnfit.runs.folder import HYDRA, LAUNCH, Launch, read_launch, write_json

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once it is installed, and beside src/ in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"

# Two runs started in the same second would otherwise share a folder. Cached, like Hydra's `now`,
# so that all jobs of a sweep see one value.
OmegaConf.register_new_resolver(
    "nnfit.unique", lambda: secrets.token_hex(3), use_cache=True, replace=True
)

# What other tools call these settings.
OTHER_NAMES = {"learning_rate": "lr", "epochs": "max_epochs", "layers": "depth", "hidden": "width"}
OUTPUT_NAMES = ("output", "output_dir", "out", "folder", "run")


@dataclass(frozen=True, eq=False)
class Composed:
    """One job's config, as plain data."""

    tree: Tree  # resolved, without its `hydra` node
    hydra: Tree
    overrides: list[str]

    @classmethod
    def of(cls, config: DictConfig, hydra: DictConfig) -> Self:
        tree = {key: _plain(config, key) for key in map(str, config) if key != "hydra"}
        own: Any = OmegaConf.to_container(hydra)
        own["job"]["env_set"] = dict(hydra.job.env_set)
        return cls.from_trees(tree, own)

    @classmethod
    def from_trees(cls, tree: Tree, hydra: Tree) -> Self:
        return cls(tree, hydra, without_resume(hydra["overrides"]["task"]))

    @cached_property
    def as_typed(self) -> Config:
        return check(self.tree, self.hydra.get("runtime", {}).get("choices"))

    @cached_property
    def config(self) -> Config:
        """With its relative paths starting from where the command was first typed."""
        config = self.as_typed
        if self.directory == Path.cwd() and not self.hydra["job"]["chdir"]:
            return config
        # Moving into that folder instead would let it supply modules to import.
        data, model, find = config.data, config.model, self._find
        data = replace(data, **{key: find(getattr(data, key)) for key in PATH_KEYS})
        return replace(config, data=data, model=replace(model, start_from=find(model.start_from)))

    @cached_property
    def directory(self) -> Path:
        """Where the command was first typed."""
        resumed = self.tree.get("resume")
        return Path(read_launch(Path(str(resumed))).directory) if resumed else Path.cwd()

    def launch(self, **known: Any) -> Launch:
        sources = self.hydra.get("runtime", {}).get("config_sources", ())
        added = (source["path"] for source in sources if source["provider"] == "command-line")
        return Launch(self.overrides, str(self.directory), config_dir=next(added, None), **known)

    def write(self, folder: Path, **known: Any) -> None:
        """Hydra would write .hydra/ itself, but before anything could protect an earlier run."""
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / LAUNCH, self.launch(**known))
        (folder / HYDRA).mkdir(exist_ok=True)
        contents = {
            "config": _by_section(self.tree | {"resume": None}),
            "hydra": "hydra:\n" + indent(_by_section(self.hydra), "  "),
            "overrides": _as_yaml(self.overrides),
        }
        for name, content in contents.items():
            write(folder / HYDRA / f"{name}.yaml", content)

    @contextmanager
    def as_hydra_job(self, folder: Path) -> Iterator[None]:
        """Give the user's code the directory, environment and `HydraConfig` that Hydra would."""
        job, has_config = self.hydra["job"], self.hydra["mode"] != RunMode.MULTIRUN
        with (
            nullcontext()
            if has_config
            else as_current(OmegaConf.create(self.tree | {"hydra": self.hydra})),
            env_override(job["env_set"]),
            chdir(folder) if job["chdir"] else nullcontext(),
        ):
            yield

    def _find(self, path: str | None) -> str | None:
        """A relative path starts where it first did or, if it leads nowhere now, from here."""
        return str(self.directory / path) if path and (self.directory / path).exists() else path


def compose(overrides: Sequence[str]) -> tuple[Composed, Path]:
    """A config and the folder that it names, leaving alone any Hydra app of the caller's."""
    setup_globals()
    loader = ConfigLoaderImpl(create_config_search_path(str(CONF)))
    with plain_errors():
        config = loader.load_configuration("config", list(overrides), RunMode.RUN)
        return Composed.of(config, config.hydra), Path(config.hydra.run.dir)


@contextmanager
def as_current(config: DictConfig) -> Iterator[None]:
    """Make it the config that `HydraConfig.get()` and `${hydra:...}` read."""
    current = HydraConfig.instance()
    before, current.cfg = current.cfg, config  # type: ignore[assignment]
    try:
        yield
    finally:
        current.cfg = before


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn Hydra's complaints about a command line into short ones that say what is allowed."""
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        if not option:  # it is --config-path that leads nowhere
            raise UserError(
                "--config-path replaces all of nnfit's configs, and this one is not a folder. "
                "To add your own, use --config-dir."
            ) from None
        if not group:
            raise UserError(f"There is no config named {option}.") from None
        choices = f" Choose from: {', '.join(error.options)}." if error.options else ""
        raise UserError(f"{group}={option} is not known.{choices}") from None
    except (HydraException, OmegaConfBaseException) as error:
        message = (str(error) or str(error.__cause__)).partition("\n")[0]
        if unknown := re.match(r"Could not override '([^'@]+)'", message):
            message = f"{unknown[1]} is not a setting here. {_keys_near(unknown[1])}"
        elif isinstance(error, OverrideParseException):
            message = f"{error.override} cannot be read as KEY=VALUE. {_syntax(error.override)}"
        elif unswept := re.match("Sweep parameters '(.*)' requires", message):
            message = f"{unswept[1]} is a sweep. Add -m."
        elif message.startswith("Ambiguous value"):
            message += ". To sweep over the values add -m; for a list write [a,b]."
        raise UserError(message) from None
    except Exception as error:
        # On some overrides Hydra fails an assertion or raises a built-in error.
        frames = (frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__))
        if {"load_configuration", "parse_overrides"}.isdisjoint(frames):
            raise
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise UserError(f"Hydra cannot combine these settings: {cause}") from None


def _keys_near(key: str) -> str:
    section, _, name = key.rpartition(".")
    if key.startswith("hydra."):
        return "Add --cfg hydra in its place to list Hydra's settings."
    if key in OUTPUT_NAMES:
        return "hydra.run.dir places a run's folder, and hydra.sweep.dir a sweep's."
    tops = [*Config.__struct_fields__, "experiment"]
    dotted = [
        f"{field.name}.{each}"
        for field in fields(Config)
        for each in getattr(field.type, "__struct_fields__", ())
        if each not in ("name", "flags")  # neither is typed
    ]
    if key in dotted:
        return "It belongs to another kind of data; choose that with data=."
    if (
        section == "trainer"
        and name not in OTHER_NAMES
        and not get_close_matches(key, dotted, 1, 0.9)
    ):
        own = ", ".join(each for each in dotted if each.startswith("trainer."))
        return f"For a flag of Lightning's Trainer, write +{key}. nnfit's own are: {own}."
    keys = [each for each in dotted if each.startswith(f"{section}.")] or tops
    # By the last part alone, since a key is often typed without its section or under another.
    by_name = {each.rpartition(".")[2]: each for each in [*dotted, *tops, *keys]}
    near = get_close_matches(OTHER_NAMES.get(name, name), by_name, n=1, cutoff=0.75)
    return (
        f"Did you mean {by_name[near[0]]}?"
        if near
        else f"Choose from: {', '.join(keys)}."
        + f" For an argument of your own class, write +{key}." * (section in BUILT_IN)
    )


def _syntax(override: str) -> str:
    if "=" not in override:
        return "Write a key, = and a value with no space between, as in optimizer=adam."
    return "Put no space in a list, as in [16,8], and quote odd text twice, as in \"KEY='a (b)'\"."


def without_resume(overrides: Sequence[str]) -> list[str]:
    return [line for line in overrides if not line.startswith("resume=")]


def _plain(config: DictConfig, key: str) -> Any:
    value = config[key]
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


class _Dumper(yaml.CSafeDumper):
    """Writes Hydra's enumerations by name, as OmegaConf does, in a fraction of its time."""


_Dumper.add_multi_representer(RunMode, lambda dumper, mode: dumper.represent_str(mode.name))


def _as_yaml(content: object) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def _by_section(tree: Tree) -> str:
    """As YAML. A sweep's jobs have most sections in common, and each is written out only once."""
    return "".join(_section_as_yaml(pickle.dumps({key: value})) for key, value in tree.items())


@lru_cache(maxsize=256)
def _section_as_yaml(pickled: bytes) -> str:
    return _as_yaml(pickle.loads(pickled))
