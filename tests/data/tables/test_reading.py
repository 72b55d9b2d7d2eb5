import gzip

import pandas as pd
import pytest

from nnfit.config import Layout
from nnfit.data.tables import delimited, limits, reading
from nnfit.data.tables.layout import Hints, find_column
from nnfit.errors import UserError

CLEAN = "id,volts,site\n007,1.50,north\n008,2.25,south\n009,3.00,north\n010,4.75,south\n"
ROWS = [line.split(",") for line in CLEAN.splitlines()]


def read_table(path, layout):
    return reading.read_table(path, layout, Hints())


def cells(frame):
    return [list(frame), *frame.astype(object).fillna("").to_numpy().tolist()]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", ", ", "   ", " \t")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n")),
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        "# " + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Bench report,,\n,,\n" + CLEAN,
        "# Exported: 2024-02-22\n# Gain: 2\n" + CLEAN,
        "Gain,2,high\n\n" + CLEAN + "\n" * 9 + "Source: bench\n",
        "Details,Values,\n" + CLEAN,
        CLEAN.replace("site\n", "site\n-,V,\n"),
        CLEAN.replace("009", "id,volts,site\n009"),
        CLEAN.replace("009", "# warmed up\n009"),
        CLEAN + ",,\n" * 3,
        f"```csv\n{CLEAN}```\n",
        "".join(", ".join(f'"{cell}"' for cell in row) + "\n" for row in ROWS),
    ],
)
def test_ordinary_ways_of_saving_give_the_same_cells(save, text):
    assert cells(read_table(save(text), Layout())) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(save, encoding):
    text = "température (°C);état\n" + "1,5;très élevé\n2,5;déjà gelé\n" * 3
    frame = read_table(save(text, encoding=encoding), Layout())
    assert cells(frame)[:2] == [["température (°C)", "état"], ["1,5", "très élevé"]]


def test_a_wrong_encoding_names_the_option(save):
    with pytest.raises(UserError, match=r"data\.encoding"):
        read_table(save("x,°C\n1,2\n", encoding="cp1252"), Layout(encoding="utf-8"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1.5\n", [["x"], ["1.5"]]),
        ("x\n1,5\n2,25\n", [["x"], ["1,5"], ["2,25"]]),
        ("raw volts\n1\n2\n", [["raw volts"], ["1"], ["2"]]),
        ("x\n1\nerr\n3\n4\n", [["x"], ["1"], ["err"], ["3"], ["4"]]),
        ("text\nWho is it ?\n", [["text"], ["Who is it ?"]]),
        ("when\n2024-01-02 10:00\n", [["when"], ["2024-01-02 10:00"]]),
        ("x,y\n", [["x", "y"]]),
        ("x,y\n1,\n", [["x", "y"], ["1", ""]]),
        ("x,y,z\n1,2\n3,4,5\n", [["x", "y", "z"], ["1", "2", ""], ["3", "4", "5"]]),
        ("x,x,\n1,2,3\n", [["x", "x_2", "column_3"], ["1", "2", "3"]]),
        ("1,2\n3,4\n", [["column_1", "column_2"], ["1", "2"], ["3", "4"]]),
        ("junk line\n1, a\n3, b\n", [["column_1", "column_2"], ["1", "a"], ["3", "b"]]),
        ("a,u\nb,v\na,v\n", [["column_1", "column_2"], ["a", "u"], ["b", "v"], ["a", "v"]]),
        ('1  2.\t"a b"\n', [["column_1", "column_2", "column_3"], ["1", "2.", "a b"]]),
        ("Data: y x\n 1 .5\n 2 .7\n", [["y", "x"], ["1", ".5"], ["2", ".7"]]),
        ("load (kg) y\n1 2\n3 4\n", [["load (kg)", "y"], ["1", "2"], ["3", "4"]]),
        ('t\ty\n"Oh no\t1\nfine\t2\n', [["t", "y"], ['"Oh no', "1"], ["fine", "2"]]),
    ],
)
def test_small_and_odd_tables(save, text, expected):
    assert cells(read_table(save(text), Layout())) == expected


def test_pieces_keep_line_numbers_across_quoted_line_breaks(save, monkeypatch):
    path = save("Title\nx,note\n" + '1,"two\nlines"\n\n2,plain\n' * 50)
    whole = read_table(path, Layout())
    monkeypatch.setattr(delimited, "BLOCK", 100)
    pieces = list(reading.stream_table(path, Layout(), Hints()))
    assert len(pieces) > 5
    assert list(whole.index[:3]) == [3, 6, 7]
    pd.testing.assert_frame_equal(pd.concat(pieces), whole)


def test_compressed_text(tmp_path):
    path = tmp_path / "table.csv.gz"
    path.write_bytes(gzip.compress(CLEAN.encode()))
    assert cells(read_table(path, Layout())) == ROWS


def test_a_workbook_gives_its_largest_sheet_or_the_one_named(workbook):
    path = workbook(notes=[["a"], [1]], data=[["Title"], [], ["x", "y"], [1, 0.1], [2, None]])
    frame = read_table(path, Layout())
    assert cells(frame) == [["x", "y"], [1, 0.1], [2, ""]]
    assert list(frame.index) == [4, 5]
    assert "data.sheet" in frame.attrs["notes"][-1]
    assert list(read_table(path, Layout(sheet=1))) == ["a"]
    with pytest.raises(UserError, match="notes, data"):
        read_table(path, Layout(sheet="other"))


def test_parquet_keeps_its_types(tmp_path):
    path = tmp_path / "table.parquet"
    pd.DataFrame({"n": pd.array([1, None]), "s": ["007", "b"]}, index=[7, 3]).to_parquet(path)
    assert read_table(path, Layout()).to_csv(lineterminator="\n") == ",n,s\n1,1,007\n2,,b\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("x,y\n1,2\n3,4,5\n6,7\n8,9\n", "Row 3 has 3 cells"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "decimal comma"),
        ("x y z\n1 2 3\n4 5\n6 7 8\n6 7 8\n", "Row 3 has 2 cells"),
        ("PK\x03\x04 damaged", "workbook"),
        ("1," * 6000 + "1\n", "5,000 columns"),
    ],
    ids=lambda value: value[:12],
)
def test_a_broken_file_is_named_with_the_cause(save, text, message):
    with pytest.raises(UserError, match=rf"table\.csv.*{message}"):
        read_table(save(text), Layout())


def test_too_many_rows_are_refused_before_the_rest_are_parsed(save, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 100)
    monkeypatch.setattr(delimited, "BLOCK", 100)
    with pytest.raises(UserError, match="more than 100 rows"):
        read_table(save("x,y\n" + "1,2\n" * 1000 + "never,reached,row\n"), Layout())


def test_a_missing_file(tmp_path):
    with pytest.raises(UserError, match=r"absent\.csv: No such file"):
        read_table(tmp_path / "absent.csv", Layout())


def test_find_column():
    frame = pd.DataFrame(columns=["Load", "load", "CO(GT)", "2020"])
    wanted = ["load", " co(gt) ", 1, 2020, "last"]
    found = [find_column(frame, name, "data.target") for name in wanted]
    assert found == ["load", "CO(GT)", "Load", "2020", "2020"]
    with pytest.raises(UserError, match=r"data\.drop=LOAD.*Load, load, CO\(GT\)"):
        find_column(frame, "LOAD", "data.drop")


BODY = [[f"{n / 10:.1f}", f"{n * 7 % 11}.25", f"{n * 5 % 13}.5"] for n in range(12)]


def lines(separator, end=""):
    return "".join(separator.join(row) + end + "\n" for row in BODY)


SETTINGS = "".join(f"Setting_{n}\t{n}\t{n}\t\n" for n in range(30))
INSTRUMENTS = {
    "units": "t,U,F\nsecond,Volt,Newton\n" + lines(","),
    "unknown units": "t,U,F\ntick,digit,stone\n" + lines(","),
    "settings beside the names": "t,U,F,Start,Step,\ns,V,V,-1e-3,5e-5\n" + lines(",", ","),
    "formats": "# rating\nt\tU\tF\n8N\t8N\t8N\n" + lines("\t"),
    "commented header": "#t   U    F\n#sec degT m/s\n" + lines("  "),
    "four header lines": "TOA5,site,CR6,117,v2\nt,U,F\nTS,mV,\n,Avg,Avg\n" + lines(","),
    "groups above": "Clock,Bridge,Bridge\nt,U,F\n" + lines(","),
    "long settings": f"Rig\t\n{SETTINGS}***End***\t\t\t\nt\tU\tF\tComment\n" + lines("\t"),
    "ruler": "t     U     F\n----- ----- -----\n" + lines("   "),
    "numbers among the settings": "[Setup]\n1;2;3\n\nt;U;F\n" + lines(";"),
}


@pytest.mark.parametrize("kind", INSTRUMENTS)
def test_an_instruments_header_gives_its_names_and_every_row(save, kind):
    frame = read_table(save(INSTRUMENTS[kind]), Layout())
    assert cells(frame.dropna(axis=1)) == [["t", "U", "F"], *BODY]


def test_a_comment_that_does_not_fit_the_columns_is_no_header(save):
    frame = read_table(save("#      mean\n#      level  days\n" + lines("  ")), Layout())
    assert cells(frame) == [["column_1", "column_2", "column_3"], *BODY]


def test_the_header_can_be_named_by_its_line(save):
    path = save("a,b,c\n\n400,410,420\nnm,nm,nm\n" + lines(","))
    assert cells(read_table(path, Layout(header=3))) == [["400", "410", "420"], *BODY]
    with pytest.raises(UserError, match=r"data\.header=2 names an empty line"):
        read_table(path, Layout(header=2))


@pytest.mark.parametrize("separator", "\t,")
def test_stray_quotes_far_apart_swallow_no_rows(save, separator):
    rows = [f"{n % 2}{separator}line {n}" for n in range(20)]
    rows[3], rows[9] = rows[3].replace("line", '"line'), rows[9] + '"'
    assert len(read_table(save("\n".join([f"y{separator}text", *rows])), Layout())) == 20


@pytest.mark.parametrize("name", ["Temp °C", "Größe", "µ"])
def test_a_short_file_from_excel_keeps_its_accents(save, name):
    assert list(read_table(save(f"{name},y\n1,2\n", encoding="cp1252"), Layout())) == [name, "y"]


def test_utf8_may_begin_late(save):
    frame = read_table(save("x,y\n" + "1,a\n" * 60_000 + "2,é\n"), Layout())
    assert frame.y.iloc[-1] == "é"


def test_json_lines(save):
    frame = read_table(save('{"a": 1.234, "b": "007"}\n{"b": "x", "a": null}\n'), Layout())
    assert cells(frame) == [["a", "b"], [1.234, "007"], ["", "x"]]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("% parts\n@RELATION parts\n@DATA\n1,2\n", "ARFF"),
        ("1::17::2::1031326123\n", "::"),
        ('[{"a": 1},\n{"a": 2}]', "JSON document"),
        ('{\n  "a": [1, 2]\n}', "JSON document"),
        ("<?xml version='1.0'?><rows/>", "XML"),
        ("SQLite format 3\0", "SQLite"),
    ],
)
def test_a_format_that_is_not_read_is_refused_by_name(save, text, name):
    with pytest.raises(UserError, match=f"It is .*{name}.*Save it as CSV"):
        read_table(save(text), Layout())


def test_a_hidden_sheet_is_read_only_by_its_name(workbook):
    def hide(book):
        book["old"].sheet_state = "hidden"

    path = workbook(hide, old=[["x"], [1], [2], [3]], new=[["x"], [9]])
    assert read_table(path, Layout()).x.tolist() == [9]
    assert read_table(path, Layout(sheet=1)).x.tolist() == [9]
    assert read_table(path, Layout(sheet="old")).x.tolist() == [1, 2, 3]


def test_each_row_has_its_merged_cells_value(workbook):
    def merge(book):
        for cells in ("A1:C1", "A3:A5", "B6:C6"):
            book["s"].merge_cells(cells)

    rows = [["Title"], ["a", "b", "c"], [20, 1, 2], [None, 3, 4], [None, 5, 6], [30, 7]]
    frame = read_table(workbook(merge, s=rows), Layout())
    assert cells(frame) == [["a", "b", "c"], [20, 1, 2], [20, 3, 4], [20, 5, 6], [30, 7, 7]]
