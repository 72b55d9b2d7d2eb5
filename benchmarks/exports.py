"""The exports that need no runtime: agreement with `predict`, size in firmware, and speed in C.

It needs cc, soffice and arm-none-eabi-gcc. On Debian:
apt-get install --no-install-recommends gcc libreoffice-calc-nogui gcc-arm-none-eabi \\
    libnewlib-arm-none-eabi
"""

import argparse
import runpy
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd

import nnfit
from export_runners import compiled, firmware_bytes, run_header, run_workbook
from harness import DATA, print_table
from nnfit.inference.export import Options, export
from nnfit.objectives.scores import Answers

ROWS = 100
TIMER = """
#include <stdio.h>
#include <time.h>
#include "{header}"
volatile double sink;
int main(void) {{
    static double rows[ROWS][NNFIT_INPUTS];
    clock_t start;
    long calls = 0;
    if (!fread(rows, sizeof rows, 1, stdin)) return 1;
    for (start = clock(); clock() - start < CLOCKS_PER_SEC / 2; calls += 10 * ROWS) {{
        for (int i = 0; i < 10 * ROWS; i++) sink = nnfit_predict(rows[i % ROWS]);
    }}
    printf("%g", 1e6 * (clock() - start) / CLOCKS_PER_SEC / calls);
}}
"""


def thermocouple():
    frame = pd.read_csv(DATA / "calibration" / "thermocouple" / "type_k.csv")
    return frame.query("temperature_C >= -200"), "temperature_C"


def nist(name):
    return lambda: (pd.read_csv(DATA / "calibration" / "nist" / f"{name}.csv"), "y")


def arena(name, target):
    return lambda: (pd.read_csv(DATA / "arena" / name / "train.csv.gz"), target)


CALIBRATIONS = {"Type K": thermocouple, "Hahn1": nist("Hahn1"), "Pontius": nist("Pontius")}
TABLES = CALIBRATIONS | {"hitters": arena("hitters", "Salary"), "oj": arena("oj", "Purchase")}


class Case:
    """A default fit, and some of its rows with gaps and unseen levels put in."""

    def __init__(self, name, folder):
        frame, target = TABLES[name]()
        self.folder = folder
        self.model = nnfit.fit(frame, target, folder=folder, quiet=True).model
        self.spread = 1 if self.model.spec.targets[0].classes else frame[target].std()
        columns = self.model.encoder.columns
        self.clean = frame.sample(ROWS, replace=True, random_state=0)[[c.name for c in columns]]
        rows, draws = self.clean.astype(object), np.random.default_rng(0).random(self.clean.shape)
        rows = rows.mask((draws < 0.05) & [column.kind == "category" for column in columns], "new")
        self.rows = rows.mask(draws > 0.95, "NA").reset_index(drop=True)
        self.expected = self.model.predict(self.rows)

    def export(self, kind, name, **options):
        export(self.model, kind, self.folder / name, Options(**options))
        return self.folder / name

    def gap(self, found):
        """The largest difference in any number that `predict` adds, in spreads of the target."""
        found = pd.DataFrame(found)[:ROWS]  # a workbook has 200 rows, or fewer if it is large
        expected = self.expected.iloc[: len(found), self.rows.shape[1] :]
        assert (found.out_of_range == expected.out_of_range).all()
        numbers = expected.select_dtypes(float)
        return np.abs(found[list(numbers)].to_numpy() - numbers.to_numpy()).max() / self.spread

    def in_c(self, real):
        header = self.export("c", f"{real}.h", precision=real)
        fields = run_header(header, self.model.encoder.encode(self.rows), "-O2", real=real)
        return self.as_columns(fields)

    def in_onnx(self):
        session = onnxruntime.InferenceSession(self.export("onnx", "all.onnx", details=True))
        values = session.run(None, {"input": self.model.encoder.encode(self.rows).numpy()})
        return self.as_columns(dict(zip(Answers._fields, values, strict=True)))

    def as_columns(self, fields):
        labels = enumerate(self.model.spec.targets[0].classes)
        found = {f"p_{label}": fields["prediction"][:, index] for index, label in labels}
        return found | {name: values.reshape(ROWS, -1)[:, 0] for name, values in fields.items()}

    def agreement(self):
        found = [self.in_onnx(), self.in_c("double"), self.in_c("float")]
        found.append(runpy.run_path(self.export("numpy", "model.py"))["details"](self.rows))
        try:
            found.append(run_workbook(self.export("xlsx", "model.xlsx"), self.rows))
        except nnfit.UserError:
            found.append(None)
        return ["too large" if each is None else f"{self.gap(each):.0e}" for each in found]

    def flash(self):
        return [firmware_bytes(self.folder / f"{real}.h", real) for real in ("double", "float")]

    def speed(self):
        rows = self.model.encoder.encode(self.clean).numpy()
        timer = compiled(self.folder / "double.h", TIMER, "-O2", f"-DROWS={ROWS}")
        in_c = float(subprocess.check_output([timer], input=rows.tobytes()))
        whole = runtime_microseconds(self.export("onnx", "model.onnx").read_bytes(), rows)
        net = whole - runtime_microseconds(empty_model(), rows)
        return [in_c, whole, net, in_c / net]


def empty_model():
    """One that copies its input, whose time is that of the call from Python."""
    text = '<ir_version: 10, opset_import: ["" : 20]> g (double[N, C] input) => (double[N, C] y)'
    return onnx.parser.parse_model(text + " { y = Identity(input) }").SerializeToString()


def runtime_microseconds(content, rows):
    """For one row, on one thread, which is the quickest for so little work."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options)
    feeds = [{"input": row[None]} for row in rows]
    times = timeit.repeat(lambda: [session.run(None, feed) for feed in feeds], number=10, repeat=10)
    return 1e6 * min(times) / 10 / len(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=TABLES, default=list(TABLES))
    agreements, firmware = [], []
    for name in parser.parse_args().sets:
        with tempfile.TemporaryDirectory() as scratch:
            case = Case(name, Path(scratch))
            agreements.append([name, *case.agreement()])
            if name in CALIBRATIONS:
                firmware.append([name, *case.flash(), *case.speed()])
    formats = ["ONNX", "C", "C, float", "NumPy", "Workbook"]
    print_table(["Largest difference / spread", *formats], agreements)
    sizes = ["Cortex-M0 bytes", "The same, float"]
    times = ["C, µs a row", "ONNX Runtime", "The same, less Python's call", "C / that"]
    print_table(["Set", *sizes, *times], firmware)
