"""From a checked config to ensembles ready to train. Whatever cannot work is refused here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec
import torch

from nnfit.choices import is_code
from nnfit.config import Config, Data, ThresholdConfig
from nnfit.data import sources
from nnfit.data.dataset import Dataset
from nnfit.diagnostics.wiring import slips
from nnfit.engines.cuda import cuda_works
from nnfit.engines.ddp import team
from nnfit.engines.ensemble import Ensemble, Hardware
from nnfit.engines.stacked import missing_api
from nnfit.engines.stacked.stacks import obstacle
from nnfit.errors import UserError
from nnfit.evaluation import decisions
from nnfit.evaluation.problem import Problem
from nnfit.instantiate import blaming
from nnfit.networks.layers import activation
from nnfit.optim.optimizers import torch_optimizer
from nnfit.optim.schedules import torch_scheduler
from nnfit.pipeline.finetuning import (
    adaptation,
    earlier_model,
    in_earlier_terms,
    origin,
    origin_checksum,
    seen_before,
)
from nnfit.pipeline.recipes import leaves_the_choice, recipes_for
from nnfit.pipeline.trainer import check_trainer_options, needs_trainer

MOST_PARAMETERS = 500_000_000
MOST_LM_PARAMETERS = 5_000
MOST_NETWORKS = 5_000
GPU_FROM_ROWS = 50_000  # a smaller table trains faster on the CPU


@dataclass(frozen=True, eq=False)
class Plan:
    config: Config
    problem: Problem
    ensembles: list[Ensemble]
    engine: str
    reason: str  # for the engine
    origin: str = ""  # a checksum of the model that the ensembles start from

    @property
    def threshold(self) -> ThresholdConfig:
        return self.config.threshold

    @property
    def warnings(self) -> list[str]:
        """What is wrong with the user's network, though it can train."""
        found = slips(self.ensembles[0].recipe.architecture, self.problem.split.kept)
        return [f"Warning: {slip.kind}. {slip.evidence}" for slip in found]

    @property
    def may_choose_line(self) -> bool:
        source = sources.source_of(self.problem.dataset.encoder)
        return source.offers_line and leaves_the_choice(self.config)


@dataclass
class Planner:
    """Reads each data set once, however many configs name it."""

    dataset: Dataset | None = None  # stands in for the one that a config names
    remote: bool = False  # the ensembles train on other machines, which check their own devices
    _sources: dict[str, sources.Source] = field(default_factory=dict)
    _datasets: dict[bytes, Dataset] = field(default_factory=dict)
    _problems: dict[bytes, Problem] = field(default_factory=dict)

    def plan(self, config: Config) -> Plan:
        if not self.remote:
            hardware_is_there(config)
        if needs_trainer(config):
            check_trainer_options(config)
        source, earlier = self._source(config.data), origin(config)
        if earlier and isinstance(earlier.encoder.plain, source.encoder):
            config = msgspec.structs.replace(
                config, data=source.continued(config.data, earlier.encoder.plain)
            )
        problem = self._problem(config, (earlier.design if earlier else config.model).name)
        if problem.plain:
            source = sources.source_of(problem.dataset.encoder)
        hardware, adapt_ = _hardware(config, problem.dataset), adaptation(config, problem.dataset)
        if earlier and earlier.is_double and config.trainer.precision == "auto":
            hardware = replace(hardware, dtype=torch.float64, bf16=False)
        recipes = recipes_for(config, problem.dataset, source, earlier and earlier.design)
        seed, record = config.seed, config.trainer.record
        has_rival = source.offers_line and leaves_the_choice(config) and problem.split.folds
        rival = problem.baseline.held_out if has_rival else None
        ensembles = [
            Ensemble(r, problem.split, seed, hardware, record, adapt_, rival) for r in recipes
        ]
        if not problem.split.folds:
            ensembles = ensembles[:1]  # with no held-out rows there is nothing to choose by
        decisions.check(config.threshold, problem.split)
        for ensemble in ensembles:
            _check(ensemble)
        if not self.remote:
            team.check(hardware)
        backbone = getattr(problem.dataset.encoder, "backbone", None)
        start = origin_checksum(config) or (backbone.checksum if backbone else "")
        return Plan(config, problem, ensembles, *_engine(config, ensembles), start)

    def _source(self, options: Data) -> sources.Source:
        if options.name not in self._sources:
            self._sources[options.name] = sources.chosen_source(options)
        return self._sources[options.name]

    def _problem(self, config: Config, network: str) -> Problem:
        model, data = config.model, msgspec.structs.replace(config.data, batch_size=None)
        settings: list[object] = [data, config.validation, model.start_from]
        for_backbone = None
        if network == "pretrained":
            settings += [model.backbone, model.finetune, model.backbone_rate]
            settings += [config.accelerator, config.trainer.precision]
            for_backbone = partial(self._for_backbone, config)
            if not model.start_from:  # the size is the backbone's
                data = msgspec.structs.replace(data, size=None)
        elif model.backbone or model.backbone_rate or model.finetune is not None:
            raise UserError("model.backbone and its fine-tuning need model=pretrained. Add that.")
        if (rows := msgspec.json.encode(data)) not in self._datasets:
            self._datasets[rows] = self.dataset or sources.load(data, self._source(data))
        if (key := msgspec.json.encode(settings)) not in self._problems:
            dataset = in_earlier_terms(self._datasets[rows], config)
            self._problems[key] = Problem.of(
                dataset, data, config.validation, seen_before(config), for_backbone
            )
        return self._problems[key]

    def _for_backbone(self, config: Config, dataset: Dataset) -> Dataset:
        from nnfit.pipeline.backbones import for_backbone  # it imports the sources that it serves

        hardware = _hardware(config, dataset)
        hardware = replace(hardware, accelerator="cpu") if self.remote else hardware
        return for_backbone(config, hardware, earlier_model(config), dataset)


def hardware_is_there(config: Config) -> None:
    name = config.accelerator.name
    # Only the one that is named is asked about, since counting GPUs can initialise CUDA.
    present: dict[str, Callable] = {
        "gpu": cuda_works,
        "mps": torch.backends.mps.is_available,
    }
    if name in present and not present[name]():
        choices = ", ".join(["auto", "cpu", *(each for each in present if present[each]())])
        raise UserError(
            f"accelerator={name} is not available on this machine. Choose from: {choices}."
        )


def _hardware(config: Config, dataset: Dataset) -> Hardware:
    name, trainer, inputs = config.accelerator.name, config.trainer, dataset.encoder.inputs
    if name == "auto":
        is_small = inputs.is_light and len(dataset.rows) < GPU_FROM_ROWS
        name = "gpu" if not is_small and cuda_works() else "cpu"
    bf16 = trainer.precision == "bf16"
    if trainer.precision == "auto" and inputs.suits_bf16:
        has = torch.cpu.get_capabilities()
        bf16 = name == "cpu" and any(has.get(kind) for kind in ("avx512_bf16", "amx_bf16"))
        if name == "gpu" and cuda_works():
            bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return Hardware(
        accelerator="cuda" if name == "gpu" else name,
        dtype=torch.float64 if trainer.precision == 64 else torch.float32,
        bf16=bf16,
        compile=None if trainer.compile == "auto" else trainer.compile,
        devices=trainer.devices,
        num_nodes=trainer.num_nodes,
    )


def _check(ensemble: Ensemble) -> None:
    recipe, parameters = ensemble.recipe, ensemble.size.parameters
    is_lm = recipe.optimizer.is_marquardt
    if parameters > (limit := MOST_LM_PARAMETERS if is_lm else MOST_PARAMETERS):
        raise UserError(
            f"The network would have {parameters:,} parameters, and optimizer="
            f"{recipe.optimizer.name} takes up to {limit:,}. Lower model.width or model.depth."
        )
    if len(ensemble.members) > MOST_NETWORKS:
        raise UserError(
            f"Folds times model.replicas make {len(ensemble.members):,} networks; the limit is "
            f"{MOST_NETWORKS:,}. Lower model.replicas or use validation=kfold."
        )
    if ensemble.spec.inputs.is_costly and (
        recipe.optimizer.is_full_batch or recipe.architecture.init != "default"
    ):
        raise UserError(
            "A backbone keeps its pretrained weights and is tuned in small steps. Leave out "
            "model.init, optimizer=lbfgs and optimizer=lm, or add model.finetune=0."
        )
    if recipe.patience and not ensemble.split.folds:
        raise UserError("trainer.patience needs held-out rows, and validation=none has none.")
    fewest = min(len(member.fold.train) for member in ensemble.members) // ensemble.steps_per_epoch
    if recipe.architecture.norm == "batch" and fewest < 2:
        raise UserError(
            f"model.norm=batch needs two rows in every batch, and data.batch_size="
            f"{recipe.batch_size} leaves some with one. Raise it, or use model.norm=layer."
        )
    if ensemble.dtype == torch.float64 and ensemble.hardware.accelerator == "mps":
        raise UserError(
            "accelerator=mps has no float64, which this run needs. Use accelerator=cpu."
        )
    ensemble.frozen()  # building a network checks model.start_from and model.freeze
    ensemble.objective.is_plain  # noqa: B018 (this checks the loss against the targets)
    slips(recipe.architecture, ensemble.split.kept)  # refuses a network that cannot train
    _try_out(ensemble)


def _try_out(ensemble: Ensemble) -> None:
    """Meet any mistake in the user's activation, optimizer or scheduler before training does."""
    recipe, x = ensemble.recipe, torch.ones(2, 4)
    if is_code(name := recipe.architecture.activation):
        with torch.random.fork_rng(devices=[]), blaming(name, "failed on a batch"):
            if activation(name)(x).shape != x.shape:
                raise UserError(f"The activation {name} must keep the shape of its input.")
    if is_code(recipe.optimizer.name) or is_code(recipe.schedule):
        if recipe.optimizer.is_marquardt:
            return  # which `_engine` refuses
        optimizer = torch_optimizer([x.requires_grad_()], recipe.optimizer)
        if is_code(recipe.schedule):
            torch_scheduler(optimizer, recipe.schedule, recipe.max_epochs, ensemble.steps)


def _engine(config: Config, ensembles: list[Ensemble]) -> tuple[str, str]:
    blocked = needs_trainer(config) or next(filter(None, map(obstacle, ensembles)), None)
    if not blocked and config.engine != "standard" and (lack := missing_api()):
        blocked = f"this version of torch lacks what stacking needs ({lack})"
    needs_stack = any(ensemble.recipe.optimizer.is_marquardt for ensemble in ensembles)
    if needs_stack and (blocked or config.engine == "standard"):
        why = blocked or "engine=standard was asked for"
        raise UserError(f"optimizer=lm runs only on the stacked engine, but {why}.")
    if config.engine == "stacked" and blocked:
        raise UserError(f"engine=stacked cannot run this: {blocked}. Use engine=auto or standard.")
    if config.engine != "auto":
        return config.engine, "it was asked for"
    if blocked:
        return "standard", blocked
    count = sum(len(ensemble.members) for ensemble in ensembles)
    if count == 1:
        return "stacked", "a small dense network runs fastest as one traced step"
    return "stacked", f"its {count} small dense networks can train side by side"
