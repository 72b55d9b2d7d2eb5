"""Running a C header and a workbook as their users would. The tests use these too."""

import ctypes
import subprocess

import numpy as np
import openpyxl
import pandas as pd

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror"]
FIELDS = ("prediction", "lower", "upper")
# One row of doubles for each input row: the three fields, the choices, and the flag.
LIBRARY = """
#include "{header}"
int width(void) {{ return 3 * NNFIT_OUTPUTS + NNFIT_TARGETS + 1; }}
int outputs(void) {{ return NNFIT_OUTPUTS; }}
void run(const {real} *x, long rows, double *y) {{
    nnfit_details d;
    for (int i; rows--; x += NNFIT_INPUTS) {{
        nnfit_predict_details(x, &d);
        for (i = 0; i < NNFIT_OUTPUTS; i++) *y++ = (double)d.prediction[i];
        for (i = 0; i < NNFIT_OUTPUTS; i++) *y++ = (double)d.lower[i];
        for (i = 0; i < NNFIT_OUTPUTS; i++) *y++ = (double)d.upper[i];
        for (i = 0; i < NNFIT_TARGETS; i++) *y++ = d.choice[i];
        *y++ = d.out_of_range;
    }}
}}
"""
FIRMWARE = """
#include "{header}"
volatile {real} reading, result;
int main(void) {{
    {real} x = reading;
    nnfit_details d;
    nnfit_predict_details(&x, &d);
    result = d.out_of_range ? d.upper[0] - d.lower[0] : d.prediction[0];
    return 0;
}}
"""


def compiled(header, source, *flags, compiler="cc", real="double"):
    """Build `source`, which includes `header`, with every warning an error."""
    (path := header.with_name(f"use_{header.stem}.c")).write_text(
        source.format(header=header.name, real=real)
    )
    built = path.with_suffix(".out")
    subprocess.run([compiler, *STRICT, *flags, path, "-o", built, "-lm"], check=True)
    return built.absolute()


def run_header(header, rows, *flags, real="double"):
    """The fields of nnfit_details for encoded `rows`."""
    library = ctypes.CDLL(compiled(header, LIBRARY, "-shared", "-fPIC", *flags, real=real))
    x = np.ascontiguousarray(rows, {"double": np.float64, "float": np.float32}[real])
    y = np.empty((len(x), library.width()))
    library.run(x.ctypes, ctypes.c_long(len(x)), y.ctypes)
    edges = [library.outputs() * n for n in (1, 2, 3)]
    *fields, choice, flag = np.split(y, [*edges, -1], axis=1)
    return dict(zip(FIELDS, fields, strict=True), choice=choice, out_of_range=flag[:, 0] != 0)


def firmware_bytes(header, real="double"):
    """The flash that a whole program takes on a Cortex-M0, with start-up code and soft floats."""
    flags = "-mcpu=cortex-m0 -mthumb -Os --specs=nano.specs --specs=nosys.specs -Wl,--gc-sections"
    built = compiled(header, FIRMWARE, *flags.split(), compiler="arm-none-eabi-gcc", real=real)
    text, data = subprocess.check_output(["arm-none-eabi-size", built]).splitlines()[1].split()[:2]
    return int(text) + int(data)


def run_workbook(path, frame):
    """Type `frame` into the workbook, and read its first sheet as LibreOffice computes it."""
    book = openpyxl.load_workbook(path)
    frame = frame[: book.active.max_row - 1].astype(object)  # the rows that have formulas
    for row, cells in enumerate(frame.itertuples(index=False), start=2):
        for column, value in enumerate(cells, start=1):
            cell = book.active.cell(row, column, None if pd.isna(value) else value)
            if isinstance(value, str):
                cell.data_type = "s"  # also if it begins with =
    book.save(path)
    folder = path.absolute().parent / "libreoffice"
    command = ["soffice", f"-env:UserInstallation={(folder / 'profile').as_uri()}", "--headless"]
    command += ["--convert-to", "xlsx", "--outdir", folder, path]
    subprocess.run(command, check=True, capture_output=True)
    return pd.read_excel(folder / path.name, engine="openpyxl")
