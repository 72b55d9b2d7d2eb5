import subprocess
import sys
from itertools import product

import msgspec
import numpy as np
import pandas as pd
import pytest
import torch
from msgspec.structs import replace
from torch.testing import assert_close

from nnfit.data.tables import TableEncoder, scaler
from nnfit.errors import UserError

N = 200
NAN = float("nan")


@pytest.fixture
def table():
    volts, y = np.random.default_rng(0).normal(5, 2, size=(2, N))
    return pd.DataFrame(
        {
            "volts": np.where(np.arange(N) % 10, volts, NAN),
            "site": np.resize(["north", "south", "south", None], N),
            "y": y,
            "when": pd.date_range("1970-01-01", periods=N, freq="5h"),
        }
    )


@pytest.fixture
def data(fit, table):
    return fit(table)


def fitted(data, rows=None):
    module = data.encoder.scaler()
    module.fit(data.rows.inputs, torch.arange(N) if rows is None else rows)
    return module


@pytest.mark.parametrize(
    "text",
    [
        "volts,site,when\n1.5,south,1970-01-03\n,east,\n",
        "WHEN;extra;Site;Volts\n03.01.1970;x;South;1,5\n;y;east;NA\n",
        "1.5,south,9,1970-01-03\n,east,9,\n",
        "1.5\tsouth\t1970-01-03\n?\teast\t?\n",
    ],
)
def test_rows_to_predict_may_be_saved_in_other_ways(data, encode, text):
    expected = torch.tensor([[1.5, 2, 2], [NAN, 0, NAN]], dtype=torch.float64)
    assert_close(encode(data.encoder, text), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("volts,when\n1,1970-01-01\n", "lacks: site"),
        ("volts,site,when\nhigh,north,1970-01-01\n", "Row 2, column volts: 'high'"),
        ("volts,site,when\n1,north,soon\n", "Row 2, column when: 'soon'"),
        ("1,2\n", "matched by position"),
    ],
)
def test_rows_that_cannot_be_encoded_say_why(data, encode, text, message):
    with pytest.raises(UserError, match=message):
        encode(data.encoder, text)


def test_a_headerless_file_without_its_first_column_the_target(fit, encode):
    data = fit("".join(f"{n % 7}.5 {n}.25 {n % 5}\n" for n in range(20)), 1)
    assert encode(data.encoder, "3.5 4\n").tolist() == [[3.5, 4]]


def test_a_mark_groups_digits_only_if_it_did_in_training(fit, encode):
    rows = "".join(f"{n},5;1.{n * 37:03};{n % 7},25\n" for n in range(20))
    encoder = fit("a;b;y\n" + rows).encoder
    assert encode(encoder, "a,b\n1.234,1.234\n").tolist() == [[1.234, 1234]]


@pytest.mark.parametrize(
    ("rows", "count"),
    [
        ("north,2,1970-01-02\nTotal,2,1970-01-02\n", 2),
        ("C,,\nnorth,2,1970-01-02\n", 2),
        ("north,1,1970-01-02\n,,\n\nnorth,2,1970-01-02\n,,\n", 3),
    ],
)
def test_each_row_in_gives_a_row_out(data, encode, rows, count):
    assert len(encode(data.encoder, "site,volts,when\n" + rows)) == count


def test_predicting_guesses_nothing_and_takes_the_options(data, encode):
    header = "site;volts;when\n"
    assert encode(data.encoder, header + "north;-999;1970-01-02\n" * 3)[0, 0] == -999
    assert encode(data.encoder, header + "north;-999;1970-01-02\n", missing=-999)[0, 0].isnan()
    rows = header + "north;1,234;01/02/1970\nnorth;1,5;13/02/1970\n"
    with pytest.raises(UserError, match=r"'1,234'.*data\.decimal"):
        encode(data.encoder, rows, dayfirst=True)
    with pytest.raises(UserError, match=r"'01/02/1970'.*data\.dayfirst"):
        encode(data.encoder, rows, decimal=",")
    expected = [[1.234, 1, 31], [1.5, 1, 43]]
    assert encode(data.encoder, rows, decimal=",", dayfirst=True).tolist() == expected
    assert encode(replace(data.encoder, strict=False), rows).tolist() == expected  # format 1


def test_a_dotted_date_has_its_day_first_after_training_on_american_ones(fit, table, encode):
    encoder = fit(table[["y"]].assign(day=table.when.dt.strftime("%m/%d/%Y"))).encoder
    assert encode(encoder, "day\n01.02.1970\n01/02/1970\n").flatten().tolist() == [31, 1]
    with pytest.raises(UserError, match=r"'01/02/1970'.*data\.dayfirst"):
        encode(encoder, "day\n01/02/1970\n13/02/1970\n")


def test_a_percentage_is_the_same_in_text_and_in_a_workbook(fit, encode, workbook):
    def as_percent(book):
        for cell in book["s"]["A"][1:]:
            cell.number_format = "0.0%"

    rows = [["wet", "y"], *([n * 0.07, n % 5 + 0.5] for n in range(9))]
    text = "wet,y\n" + "".join(f"{7 * n}%,{n % 5}.5\n" for n in range(9))
    book = workbook(as_percent, s=rows)
    for data, table in product((fit(text), fit(book)), (text, book)):
        assert encode(data.encoder, table).flatten().tolist() == list(range(0, 63, 7))
    with pytest.raises(UserError, match="fraction or a percentage"):
        encode(fit(text).encoder, "wet\n0.4\n")
    plain = fit(text.replace("%", "")).encoder
    with pytest.raises(UserError, match="had no unit"):
        encode(plain, text)
    assert encode(replace(plain, strict=False), text)[1, 0] == 7  # format 1 kept no unit


def test_an_encoder_is_plain_data(data):
    assert msgspec.json.decode(msgspec.json.encode(data.encoder), type=TableEncoder) == data.encoder


def test_a_scaler_learns_from_its_rows_alone(data, table, monkeypatch):
    monkeypatch.setattr(scaler, "CHUNK", 30)
    rows = torch.arange(1, N, 2)  # no "north", and no gap in volts
    module = fitted(data, rows)
    out = module(data.rows.inputs)
    volts = table.volts[1::2]
    assert out.shape == (N, data.spec.inputs.numbers + 1)
    assert out[rows, 0].tolist() == pytest.approx(list((volts - volts.mean()) / volts.std(ddof=0)))
    assert out[0, [0, 2]].tolist() == [0, 0]  # imputed, and its flag was never learned
    assert out[:4, -1].tolist() == [0, 2, 2, 3]
    assert not module.unfamiliar(data.rows.inputs[rows]).any()


def test_a_scaler_flags_but_never_clips(data):
    module = fitted(data)
    x = [[1e3, 1, 2], [5, 0, 2], [5, 77, 2], [5, 1, NAN], [NAN, NAN, 2]]
    x = torch.tensor(x, dtype=torch.float64)
    assert module.unfamiliar(x).tolist() == [True, True, True, True, False]
    assert module(x)[0, 0] > 400
    assert module(x)[4, 2] == 1


def test_without_standardizing_numbers_keep_their_units(fit, table):
    data = fit(table[["when", "y"]], standardize=False)
    assert fitted(data)(data.rows.inputs)[:, 0].equal(data.rows.inputs[:, 0])
    assert not data.scale_targets


def test_a_saved_scaler_loads_into_a_new_one(data):
    module, fresh = fitted(data), data.encoder.scaler()
    fresh.load_state_dict(module.state_dict())
    assert fresh(data.rows.inputs).equal(module(data.rows.inputs))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_onnx_runtime_agrees_in_float64(data, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    runtime = pytest.importorskip("onnxruntime")

    class Both(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scaler = fitted(data, torch.arange(50))

        def forward(self, x):
            return self.scaler(x), self.scaler.unfamiliar(x)

    module, x = Both().eval(), data.rows.inputs
    shapes = ({0: torch.export.Dim("rows")},)
    program = torch.onnx.export(module, (x[:3],), dynamic_shapes=shapes, verbose=False)
    session = runtime.InferenceSession(program.model_proto.SerializeToString())
    outputs = session.run(None, {"x": x.numpy()})
    assert_close(tuple(map(torch.from_numpy, outputs)), module(x), rtol=0, atol=1e-12)


def test_importing_leaves_the_file_readers_for_later():
    late = "{'chardet', 'clevercsv', 'python_calamine', 'openpyxl', 'pyarrow.parquet'}"
    code = f"import sys, nnfit.data.tables; print(sorted({late} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_later_files_may_have_the_encoding_of_training(fit, encode, save):
    rows = "".join(f"{'Северный цех' if n % 2 else 'Южный склад'},{n}.5\n" for n in range(30))
    path = save("Место работы,y\n" + rows, encoding="cp1251")
    data = fit(path, encoding="cp1251")
    for encoder in (data.encoder, replace(data.encoder, encoding=None)):  # as format 1 stored it
        assert encode(encoder, path).equal(data.rows.inputs)
