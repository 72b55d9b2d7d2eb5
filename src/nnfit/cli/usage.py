"""What `--help` prints. That of `nnfit train` is Hydra's, from conf/config.yaml."""

USAGE = """\
nnfit fits neural networks to data and tells the truth about the fit.

  nnfit train [-m] [KEY=VALUE ...]                  train, or with -m sweep
  nnfit predict run=DIR input=FILE output=FILE.csv  predict new rows
  nnfit export run=DIR format=onnx output=FILE      write one ONNX or pt2 file
  nnfit inspect [run=DIR | KEY=VALUE ...]           list a network's layers
  nnfit report run=DIR                              draw a run's or a sweep's report
  nnfit lesson NAME                                 compute and draw one idea

nnfit COMMAND --help describes each."""

DETAILS = {
    "predict": """\
nnfit predict run=DIR input=FILE output=FILE.csv

Writes the input's rows with a prediction, a 90% interval or class probabilities, and a flag.

  run=           a run's folder, or its model.pt
  input=         a table with the training columns, or an image or a folder of images
  output=        the CSV file to write
  top=N          for ratings, list each user's N best items instead
  model.source=  the class of your own network, if the run used one""",
    "export": """\
nnfit export run=DIR format=onnx output=FILE

Writes one file that predicts in your own units without nnfit.

  run=           a run's folder, or its model.pt
  output=        the file to write
  format=        onnx or pt2; by default pt2 if the output ends in .pt2, and otherwise onnx
  model.source=  the class of your own network, if the run used one""",
    "inspect": """\
nnfit inspect run=DIR [model.source=MODULE.CLASS]
nnfit inspect [--config-dir DIR] [KEY=VALUE ...]

Lists the layers, output shapes and parameter counts of a run's networks, or of those that
nnfit train would build from the same settings.""",
    "report": """\
nnfit report run=DIR

Prints a run's or a sweep's summary again and writes its report.html, and for a sweep also its
leaderboard.csv. Nothing is trained.""",
    "lesson": """\
nnfit lesson NAME [output=DIR]

Computes one idea, prints the numbers, and draws NAME.png in DIR, by default outputs/lessons.
With no name, it lists the lessons.""",
}
