"""nnfit inspect run=DIR [model.source=MODULE.CLASS]
nnfit inspect [--config-dir DIR] [KEY=VALUE ...]

Lists the layers, output shapes and parameter counts of a run's networks, or of those that
nnfit train would build from the same settings.
"""

from pathlib import Path

from nnfit.cli.arguments import CommandLine, flag, options
from nnfit.config.quoting import protected, quote
from nnfit.errors import UserError

# The built-in rows to size a network by, when `inspect` is given a model and no data.
DATA_FOR = {
    **dict.fromkeys(("cnn", "deep_cnn", "resnet", "inception"), "images"),
    **dict.fromkeys(("rnn", "lstm", "gru"), "text"),
    "recommender": "ratings",
}


def inspect(arguments: list[str]) -> None:
    from nnfit.pipeline.inspection import of_config, of_run

    typed = dict(argument.partition("=")[::2] for argument in arguments)
    if "run" in typed:
        given = options(arguments, ("run",), ("model.source",))
        print(of_run(Path(given["run"]).expanduser(), given.get("model.source")))
    elif typed.keys().isdisjoint({"data", "experiment"}) and typed.get("model") in DATA_FOR:
        print(of_config([f"data={DATA_FOR[typed['model']]}", *_overrides(arguments)]))
    else:
        print(of_config(_overrides(arguments)))


def _overrides(arguments: list[str]) -> list[str]:
    """`nnfit train`'s arguments, with --config-dir as the override that does the same."""
    line = CommandLine.parse(arguments)
    if others := [flag(name) for name in line.flags if name != "config_dir"]:
        raise UserError(f"nnfit inspect shows one config, and does not take {others[0]}.")
    if bare := [word for word in line.overrides if "=" not in word and word[:1] != "~"]:
        raise UserError(f"{bare[0]} is not understood. Write run=DIR, or settings as KEY=VALUE.")
    folders = [quote(f"file://{Path(str(folder)).absolute()}") for folder in line.flags.values()]
    return [*(f"hydra.searchpath=[{folder}]" for folder in folders), *protected(line.overrides)]
