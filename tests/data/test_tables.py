import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from study.data.io.table_files import read_table
from study.data.io.tables import Format
from study.errors import InputError


def numbers(table):
    rows = np.arange(table.length)
    columns = [table.numbers(column, rows, lambda cell: False, "") for column in range(len(table.names))]
    return np.transpose(columns).tolist()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("delimited") / "table.csv"

    def read(text, said=Format(), **options):  # noqa: B008
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_table(path, said, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c\n1.5,-2,3\n4,5,6.25\n",
        "\ufeffa,b,c\r\n1.5,-2,3\r\n4,5,6.25",
        "a,b,c\r1.5,-2,3\r4,5,6.25\r",
        "a;b;c\n1,5;-2,0;3,0\n4,0;5,0;6,25\n",
        "Results, final\nMade on Monday, by me\na;b;c\n1,5;-2,0;3,0\n4,0;5,0;6,25\n",
        "sep=;\na;b;c\n1,5;-2;3\n4;5;6,25\n",
        "a\tb\tc\n1,5\t−2\t3\n4\t5\t6,25\n",
        'a, b, c\n"1,5", -2, 3\n4, 5, "6,25"\n',
        "Title,,\nYear,2024,\n,,\na,b,c\n\n1.5,-2,3\n,,\n4,5,6.25\n\n",
        ",Title,,,\n,a,b,c,\n,1.5,-2,3,\n,4,5,6.25,\n",
        "a,b,c\n1.5,-2,3\na,b,c\n4,5,625e-2\n",
        "| a | b | c |\n|---|---|---|\n| 1.5 | -2 | 3 |\n| 4 | 5 | 6.25 |\n",
    ],
)
def test_forms_of_one_table(read, text):
    table = read(text)
    assert table.names == ["a", "b", "c"]
    assert numbers(table) == [[1.5, -2, 3], [4, 5, 6.25]]


def test_rows_keep_their_lines(read):
    table = read('Title\n\npath,label\n"two\nlines.png",cat\n\nb.png,\nc.png,dog\n')
    assert [*zip(table.frame.index, table.cells(1), strict=True)] == [(4, "cat"), (7, ""), (8, "dog")]


def test_expected_names_tell_the_header_from_a_title_as_wide(read):
    table = read("Images,first batch\nPath,Label\na.png,cat\nb.png,dog\n", expect=["path"])
    assert (table.column("LABEL"), table.length) == (1, 2)


def test_an_unnamed_index_and_numeric_names_stay_in_the_header(read):
    assert read(",a,b\nx,1,2\ny,3,4\n").names == ["", "a", "b"]
    assert read("Title\nERM,0.1,10\n1,2,3\n4,5,6\n").names == ["ERM", "0.1", "10"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "empty|not 0"),
        ("a,b\n", "rows below the header"),
        ("a,A\n1,2\n", "2 columns are named 'a'"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 2: more cells.*decimal commas"),
        ("a,b\n1,2\n,4\n", "line 3, column 'a': expected a number"),
        ("a,b\n1,2\nnan,4\n", "line 3, column 'a': expected a number, found 'nan'"),
        ("a,b\n1e999,2\n", "expected a number"),
        ('a,b\n"1,234",2.5\n', "thousands separator.*decimal"),
        ("a;b\n1.234;2,5\n", "thousands separator.*decimal"),
        ("a,b\n1,2\n".encode("utf-16"), "CSV UTF-8"),
        ("a,b\n" + "1,2\n" * 300, "larger than the limit"),
    ],
)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        table = read(text, max_bytes=1000)
        table.check_names()
        numbers(table)


def test_names_match_whatever_joins_their_words(read):
    table = read("Image Path,A3-in,x1e-3,x1e3\na,1,2,3\n")
    assert [table.find(name) for name in ("image_path", "a3 IN", "x1e3", "x1e 3")] == [0, 1, 3, None]


def test_a_misspelt_column_gets_a_suggestion(read):
    with pytest.raises(InputError, match="did you mean 'label'"):
        read("path,label\na,b\n").column("lable")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.lists(st.floats(-1e6, 1e6), min_size=3, max_size=3), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.sampled_from([[], [["Results, final"], []], [["Results", "", ""]]]),
)
def test_what_the_csv_module_writes_is_read_back(read, values, separator, mark, title):
    rows = [[f"{value:.4f}".replace(".", mark) for value in row] for row in values]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([*title, ["x", "y, z", "w"], *rows])
    table = read(text.getvalue())
    assert table.names == ["x", "y, z", "w"]
    assert numbers(table) == [[round(value, 4) for value in row] for row in values]


FRAME = pd.DataFrame({"x1": [0.1, -1 / 3, 1.234], "x2": [606, 7, 0], "site": ["a", "b", "a"]})
ARFF = "@relation r\n@attribute x1 numeric\n@attribute x2 numeric\n@attribute site {a,b}\n@data\n"
WRITERS = {
    "t.csv.gz": lambda path: FRAME.to_csv(path, index=False),
    "t.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
    "t.parquet": lambda path: FRAME.set_index("x1").to_parquet(path),
    "t.JSON": lambda path: path.write_text(json.dumps(FRAME.to_dict("list"))),
    "records.json": lambda path: path.write_text(json.dumps(FRAME.to_dict("records"))),
    "split.json": lambda path: path.write_text(json.dumps(FRAME.to_dict("split"))),
    "t.jsonl": lambda path: path.write_text("\n".join(map(json.dumps, FRAME.to_dict("records")))),
    "t.arff": lambda path: path.write_text(ARFF + FRAME.to_csv(index=False, header=False)),
    "t.mat": lambda path: savemat(path, {"x": FRAME[["x1", "x2"]].to_numpy(), "site": [*FRAME["site"]]}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_cells(tmp_path, name):
    WRITERS[name](tmp_path / name)
    table = read_table(tmp_path / name, Format())
    assert (table.names, table.cells(2)) == ([*FRAME], ["a", "b", "a"])
    for column in (0, 1):
        assert table.numbers(column, np.arange(3), lambda cell: False, "").tolist() == [
            *FRAME.iloc[:, column]
        ]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.xlsx", "a,b", "workbook"),
        ("t.parquet", "a,b", "Parquet"),
        ("t.json", "3", "JSON"),
        ("t.arff", "@relation r\n@attribute a string\n@data\nx\n", "ARFF"),
        ("t.mat", "a,b", "MATLAB"),
        ("t.tex", "\\begin{tabular}{ll}\na & b \\\\\n", "LaTeX"),
        ("t.txt", "a    b\n1    2\n", "printed table"),
    ],
)
def test_a_file_that_cannot_be_read_has_its_format_named(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / name, Format())


def test_of_several_worksheets_one_must_be_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        FRAME.to_excel(book, sheet_name="Train", index=False)
        FRAME[:1].to_excel(book, sheet_name="Test", index=False)
    with pytest.raises(InputError, match=r"worksheet.*Train, Test"):
        read_table(tmp_path / "t.xlsx", Format())
    assert read_table(tmp_path / "t.xlsx", Format(worksheet="test")).length == 1


@pytest.mark.parametrize(
    ("cells", "decimal", "values"),
    [
        ("606 2.345", ",", [606, 2345]),
        ("606 2.345", ".", [606, 2.345]),
        ("606 2,345", ".", [606, 2345]),
        ("1.234.567 1.234,5", ",", [1234567, 1234.5]),
    ],
)
def test_a_thousands_separator_needs_the_decimal_mark(read, cells, decimal, values):
    text = "a;b\n" + "".join(f"{cell};1\n" for cell in cells.split())
    with pytest.raises(InputError, match="decimal"):
        numbers(read(text))
    assert [row[0] for row in numbers(read(text, Format(decimal=decimal)))] == values


def test_one_sure_decimal_settles_the_others(read):
    assert numbers(read("a;b\n606;0.5\n2.345;1\n")) == [[606, 0.5], [2.345, 1]]


@pytest.mark.parametrize("row", [3, 250, 50_001])
def test_a_row_with_a_cell_too_many_is_refused_wherever_it_stands(read, row):
    with pytest.raises(InputError):
        read("a,b\n" + "1,2\n" * (row - 1) + "1,5,2,5\n" + "1,2\n" * 5)


def test_a_list_of_paths_and_labels(read):
    table = read("ink/a b/0.png 1\r\nlens/lamp/1.JPG 2\r\n")
    assert table.frame.to_numpy().tolist() == [
        ["ink/a b/0.png", "ink", "1"],
        ["lens/lamp/1.JPG", "lens", "2"],
    ]
