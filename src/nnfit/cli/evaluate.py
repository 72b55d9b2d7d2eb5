"""nnfit evaluate run=DIR input=FILE output=FOLDER

Scores a stored model on new rows whose true values are known, and says whether it still holds.
Nothing is trained. It writes metrics.json and report.html.

  run=           a run's folder, or its model.pt; give it again for each run to compare
  input=         a table with the training columns and the target; for images, a table of file names
                 or a folder per class
  output=        the folder to write
  level=0.9      the share of true values that the intervals should hold
  data.time=     the column that orders the rows; by default the first that holds dates
  data.group=    the column to break the error down by, such as a device or a batch
  data.weight=   a column of row weights
  data.KEY=      how the file is written: sheet, header, separator, decimal, dayfirst, encoding,
                 missing
  model.source=  the class of your own network, if the run used one
"""

from pathlib import Path

from nnfit.cli.arguments import options
from nnfit.cli.outputs import checked_output
from nnfit.config.data import LAYOUT_KEYS
from nnfit.runs.folder import METRICS, REPORT, write_json

OPTIONAL = ("level", "data.time", "data.group", "data.weight", *LAYOUT_KEYS, "model.source")


def evaluate(arguments: list[str]) -> None:
    named = [argument for argument in arguments if argument.startswith("run=")]
    others = [argument for argument in arguments if argument not in named]
    given = options([*named[:1], *others], ("run", "input", "output"), OPTIONAL)
    runs = [Path(options([each], ("run",), ())["run"]).expanduser() for each in named]
    source, folder = (Path(given[key]).expanduser() for key in ("input", "output"))
    folder = checked_output(folder, "evaluate", *runs, source, files=(REPORT, METRICS))

    from nnfit.cli.labelled import read_for
    from nnfit.evaluation.intervals import LEVEL, checked_level
    from nnfit.evaluation.slicing import Dependence
    from nnfit.inference.evaluate import Trial, evaluate
    from nnfit.inference.model import Model
    from nnfit.reports.evaluation_page import write_evaluation_report
    from nnfit.reports.evaluation_text import comparison, evaluation_summary, verdict

    level, trials = checked_level(given.get("level", LEVEL)), []
    for run, model in [(run, Model.load(run, given.get("model.source"))) for run in runs]:
        data = read_for(model, run, source, given)
        ties = Dependence.of(data, given.get("data.time"), given.get("data.group"))
        trials.append(Trial(run, model, data, ties, level))
    checkup = evaluate(trials, source)
    checkup.evaluation.verdict = verdict(checkup)
    checkup.evaluation.comparison = comparison(checkup)
    folder.mkdir(parents=True, exist_ok=True)
    write_evaluation_report(checkup, folder)  # first, since the page marks the folder as ours
    write_json(folder / METRICS, checkup.evaluation)
    print(evaluation_summary(checkup, folder))
