"""Every export says of a row what `nnfit predict` says."""

import json
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import openpyxl
import pandas as pd
import pytest
import torch
from torch import nn

import nnfit
from nnfit.cli import run
from nnfit.inference.export import onnx, recurrent

STORED = Path(__file__).parents[1] / "stored" / "format1"
# Text that would end a comment or a string, run as a formula, or be taken for markup.
NAME = '*/ "size" \\ ??/ °C'
LABELS = ["=1+1", '""" \\', "*/ /*", "<r>µ</r>", "a*", "ab"]
GRADES = ["=2+2", "low \\", '"high" ??/']
LEVEL = 0.8


def table(rows, seed):
    random = np.random.default_rng(seed)
    size, kind = random.uniform(1, 9, rows).round(3), random.integers(len(LABELS), size=rows)
    days = pd.to_timedelta(random.integers(900, size=rows), "D")
    frame = pd.DataFrame({NAME: size, "kind": np.array(LABELS)[kind]})
    frame["day"] = pd.Timestamp("2022-01-01") + days
    frame["volts"] = np.where(random.random(rows) < 0.1, -200, random.uniform(0, 5, rows).round(3))
    frame["y"] = 1e6 + size**2 * (1 + 0.1 * random.normal(size=rows)) + kind
    frame["grade"] = np.array(GRADES)[(size // 3.1).astype(int)]
    frame.loc[::9, NAME], frame.loc[::7, "kind"] = np.nan, None
    return frame


class Case:
    """A blend with two targets, rows with every kind of trouble, and what `predict` says."""

    def __init__(self, folder):
        self.folder = folder
        settings = "trainer.max_epochs=15 validation=holdout data.missing=-200"
        settings += " data.inputs=[1,2,3,4] validation.share=0.4 model.width=5 model.replicas=2"
        fitted = nnfit.fit(
            table(300, 0), ["y", "grade"], settings.split(), folder=folder, quiet=True
        )
        self.rows = table(30, 1).iloc[:, :4]
        self.rows.loc[1:3, "kind"] = ["never seen", "A*", " ab "]
        self.rows.loc[4, NAME], self.rows.loc[5, "day"], self.rows.loc[6, "volts"] = (
            50,
            pd.NaT,
            -200,
        )
        self.encoded = fitted.model.encoder.encode(self.rows)
        self.encoded[6, 3] = -200  # as a sensor would give it
        self.expected = fitted.model.predict(self.rows, LEVEL).iloc[:, 4:]
        self.expected = self.expected.loc[:, :"out_of_range"]
        self.classes, self.spread = fitted.model.spec.targets[1].classes, table(300, 0).y.std()

    def export(self, name, *more):
        path = self.folder / name
        assert run(["export", f"run={self.folder}", f"output={path}", f"level={LEVEL}", *more]) == 0
        return path

    def check(self, columns):
        found = pd.DataFrame(columns)
        assert list(found) == list(self.expected)
        for name, expected in self.expected.items():
            if expected.dtype.kind == "f":
                unit = self.spread if name.endswith("_y") else 1
                np.testing.assert_allclose(found[name], expected, 0, 1e-6 * unit, False, name)
            else:
                assert found[name].tolist() == expected.tolist()

    def check_fields(self, fields):
        prediction, lower, upper, choice, flags = map(np.asarray, fields.values())
        labels = np.array(self.classes)[choice[:, 1].astype(int)]
        columns = [prediction[:, 0], lower[:, 0], upper[:, 0], labels, *prediction[:, 1:].T, flags]
        self.check(dict(zip(self.expected, columns, strict=True)))


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return Case(tmp_path_factory.mktemp("run"))


def test_the_rows_here_are_troublesome(case):
    assert case.expected.out_of_range[[1, 4, 5]].all()
    assert not case.expected.out_of_range.all()
    assert case.expected.prediction_grade.nunique() > 1


def test_onnx_agrees(case):
    session = onnxruntime.InferenceSession(case.export("m.onnx"))
    names = [output.name for output in session.get_outputs()]
    assert names == ["prediction", "lower", "upper", "choice", "out_of_range"]
    values = session.run(None, {"input": case.encoded.numpy()})
    case.check_fields(dict(zip(names, values, strict=True)))
    assert json.loads(session.get_modelmeta().custom_metadata_map["nnfit"])["level"] == LEVEL


def test_pt2_agrees(case):
    case.check_fields(torch.export.load(case.export("m.pt2")).module()(case.encoded))


def test_the_header_agrees_and_keeps_labels_as_text(case, runners):
    runners.needs("cc")
    header = case.export("m.h")
    case.check_fields(runners.run_header(header, case.encoded, "-O2", "-pedantic"))
    source = """#include <stdio.h>
    #include "{header}"
    int main(int count, char **words) {{
        for (int i = 1; i < count; i++) printf("%g\\n", nnfit_code(1, words[i]));
        for (int i = 0; nnfit_label(1, i); i++) puts(nnfit_label(1, i));
    }}"""
    labels = case.rows.kind[7:].fillna("").str.normalize("NFKC").tolist()
    lines = subprocess.check_output([runners.compiled(header, source), *labels, "new"], text=True)
    *codes, unseen = map(float, lines.splitlines()[:-3])
    np.testing.assert_equal(codes, case.encoded[7:, 1].numpy())
    assert (unseen, *lines.splitlines()[-3:]) == (0, *case.classes)


def test_the_numpy_file_agrees_on_rows_of_any_form(case):
    module = runpy.run_path(case.export("m.py"))
    frame, as_text = case.rows, case.rows.astype("str")
    shuffled = frame.iloc[:, ::-1].assign(unused=1)
    forms = frame.to_dict("records"), frame.to_dict("list"), frame.to_numpy().tolist()
    for rows in (shuffled, as_text, case.encoded.numpy(), *forms):
        case.check(module["details"](rows))
    assert module["predict"](frame[:0]).shape == (0, 4)
    with pytest.raises(ValueError, match=r"lack: \['day'\]"):
        module["predict"](frame.drop(columns="day"))
    with pytest.raises(ValueError, match="shape"):
        module["predict"](np.ones((2, 3)))


def test_the_workbook_agrees_and_keeps_labels_as_text(case, runners):
    runners.needs("soffice")
    case.export("m.xlsx", "rows=1")  # which the next replaces
    filled = case.export("m.xlsx", "rows=31")
    book = openpyxl.load_workbook(filled)
    assert book["Predict"]["A1"].value == NAME
    assert {cell.data_type for row in book["Labels"] for cell in row if cell.value} == {"s"}
    sheet = runners.run_workbook(filled, case.rows)
    case.check(sheet.iloc[:30, 4 : 4 + case.expected.shape[1]].astype({"out_of_range": bool}))
    assert pd.isna(sheet.prediction_y[30])  # an unused row
    # One that was typed in is the user's now.
    assert run(["export", f"run={case.folder}", f"output={filled}"]) == 2


def test_free_text_percentages_and_times_agree(runners, tmp_path):
    random = np.random.default_rng(0)
    words = random.choice(["Leak", "pump", "Überdruck", "ok", "valve", "hum"], (120, 5))
    notes = [f"{', '.join(row)} — #{number}" for number, row in enumerate(words)]
    shares, hours = random.integers(100, size=120), random.integers(24, size=120)
    rows = pd.DataFrame({"share": [f"{n}%" for n in shares], "at": [f"{n}:30" for n in hours]})
    rows["notes"] = [None, *notes[1:]]
    y = shares / 50 + np.sin(hours / 4) + (words == "Überdruck").any(axis=1)
    settings = ["model=linear", "trainer.max_epochs=3", "validation=none", "data.types.notes=text"]
    fitted = nnfit.fit(rows.assign(y=y), "y", settings, folder=tmp_path, quiet=True)
    columns, expected = fitted.model.encoder.columns, fitted.predict(rows).prediction
    assert [(c.kind, c.unit) for c in columns[:3]] == [("number", "%"), ("time", ""), ("word", "")]
    for name in ("m.py", "m.xlsx"):
        assert run(["export", f"run={tmp_path}", f"output={tmp_path / name}"]) == 0
    found = runpy.run_path(tmp_path / "m.py")["predict"](rows)
    np.testing.assert_allclose(found, expected, atol=1e-9)

    runners.needs("soffice")
    typed = pd.DataFrame(fitted.model.encoder.encode(rows)[:9].numpy())
    typed[0] /= 100  # as a cell holds a percentage
    sheet = runners.run_workbook(tmp_path / "m.xlsx", typed)
    assert sheet.columns[2] == f"notes has {columns[2].levels[0]}"
    np.testing.assert_allclose(sheet.prediction[:9], expected[:9], atol=1e-9)
    assert sheet.lower.isna().all()  # no rows were held out


def thermometer(path, *more):
    assert run(["export", f"run={STORED / 'thermometer'}", f"output={path}", *more]) == 0
    return path


def test_two_headers_of_one_quantity_serve_one_program(runners, tmp_path, capsys):
    runners.needs("cc")
    thermometer(tmp_path / "small.h", "name=small", "precision=float")
    stated = float(capsys.readouterr().out.split("about ")[1].split()[0])
    source = """#include <stdio.h>
    #include "small.h"
    #include "{header}"
    int main(void) {{
        double (*predict)(const double *) = nnfit_predict, x = 35.5;
        float y = 35.5f;
        printf("%.17g %.9g", predict(&x), small_predict(&y));
    }}"""
    header = thermometer(thermometer(tmp_path / "model.h"))  # which replaces itself
    double, single = map(float, subprocess.check_output([runners.compiled(header, source)]).split())
    expected = nnfit.load(STORED / "thermometer").predict(pd.DataFrame({"reading": [35.5]}))
    assert double == pytest.approx(expected.prediction[0], abs=1e-9)
    assert abs(single - double) <= 2 * stated < 1e-3


def test_the_numpy_file_needs_only_numpy(tmp_path):
    thermometer(thermometer(tmp_path / "model.py"))
    code = "import sys, model; print(model.predict([35.7, 68.4]).shape, *sys.modules)"
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert said.startswith("(2,) ")
    assert not {"torch", "pandas", "nnfit"} & set(said.split())


def test_without_details_a_program_gives_only_the_prediction(tmp_path):
    session = onnxruntime.InferenceSession(thermometer(tmp_path / "m.onnx"))
    (celsius,) = session.run(None, {"input": np.array([[35.7], [68.4]])})
    program = torch.export.load(thermometer(tmp_path / "m.pt2")).module()
    np.testing.assert_allclose(program(torch.tensor([[35.7], [68.4]], dtype=float)), celsius, 1e-6)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("format=tflite output=m", "Choose from: onnx, pt2, c, numpy, xlsx"),
        ("output=m.py precision=float", "is for format=c"),
        ("output=m.h precision=half", "double or float"),
        ("output=m.h name=a;b", "letters, digits"),
        ("output=m.h level=95", "between 0 and 1"),
        ("output=m.xlsx rows=0", "at least 1"),
        ("output=m.xlsx rows=999999", "Give at most"),
        ("output=m.h", "takes uint8 (batch, 3, "),
    ],
)
def test_a_slip_is_named_and_writes_nothing(arguments, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folder = STORED / ("images" if "uint8" in said else "thermometer")
    assert run(["export", f"run={folder}", *arguments.split()]) == 2
    assert said in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


class Cells(nn.Module):
    """What a user's own text network may hold, beyond the built-in ones."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 2, num_layers=2, bidirectional=True, batch_first=True)
        self.gru, self.rnn = nn.GRU(4, 3, bias=False), nn.RNN(3, 2, nonlinearity="relu")

    def forward(self, x):
        x, (hidden, cell) = self.lstm(x)
        _, last = self.rnn(self.gru(x.transpose(0, 1))[0])
        return torch.cat([*hidden, *cell, *last], dim=1)


def test_recurrent_layers_keep_their_length_open(tmp_path):
    network, free = Cells().eval().requires_grad_(False), torch.export.Dim.DYNAMIC
    with recurrent.StandingIn():
        program = torch.export.export(
            network, (torch.ones(3, 7, 3),), dynamic_shapes=[[free, free, None]]
        )
    session = onnxruntime.InferenceSession(onnx.to_onnx(program, ["prediction"], ""))
    recurrent.restore_(program)
    torch.export.save(program, path := tmp_path / "m.pt2")
    with zipfile.ZipFile(path) as archive:
        assert b"ops.nnfit" not in archive.read("m/models/model.json")
    for x in (torch.randn(1, 1, 3), torch.randn(4, 11, 3)):
        np.testing.assert_allclose(
            session.run(None, {"input": x.numpy()})[0], network(x), atol=1e-6
        )
        torch.testing.assert_close(torch.export.load(path).module()(x), network(x))


def test_onnx_runs_a_float64_layer_that_its_runtime_lacks():
    network = nn.Sequential(nn.Mish(), nn.ELU(), nn.GELU(), nn.SiLU(), nn.LeakyReLU(0.3))
    x = torch.linspace(-3, 3, 7, dtype=torch.float64)
    content = onnx.to_onnx(torch.export.export(network, (x,)), ["prediction"], "")
    (y,) = onnxruntime.InferenceSession(content).run(None, {"input": x.numpy()})
    np.testing.assert_allclose(y, network(x), atol=1e-6)
