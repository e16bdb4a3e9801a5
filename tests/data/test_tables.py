import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from study.data.io.tables import read_table
from study.errors import InputError


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("delimited") / "table.csv"

    def read(text, **options):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_table(path, **options)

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
    assert table.header.cells == ("a", "b", "c")
    assert [[table.number(row, i) for i in range(3)] for row in table.rows] == [[1.5, -2, 3], [4, 5, 6.25]]


def test_rows_keep_their_lines(read):
    table = read('Title\n\npath,label\n"two\nlines.png",cat\n\nb.png,\nc.png,dog\n')
    assert table.header.line == 3
    assert [(row.line, row.cells[1]) for row in table.rows] == [(4, "cat"), (7, ""), (8, "dog")]


def test_expected_names_tell_the_header_from_a_title_as_wide(read):
    table = read("Images,first batch\nPath,Label\na.png,cat\nb.png,dog\n", expect=["path"])
    assert (table.column("LABEL"), len(table.rows)) == (1, 2)


def test_an_unnamed_index_and_numeric_names_stay_in_the_header(read):
    assert read(",a,b\nx,1,2\ny,3,4\n").header.cells == ("", "a", "b")
    assert read("Title\nERM,0.1,10\n1,2,3\n4,5,6\n").header.cells == ("ERM", "0.1", "10")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n,,\n", "empty|no rows"),
        ("a,b\n", "no rows below the header on line 1"),
        ("a,A\n1,2\n", "2 columns are named 'a'"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 2: 4 cells.*decimal commas"),
        ("a,b\n1,2\n,4\n", "line 3, column 'a': the cell is empty"),
        ("a,b\n1,2\nnan,4\n", "line 3, column 'a': expected a number, found 'nan'"),
        ("a,b\n1e999,2\n", "expected a number"),
        ('a,b\n"1,234",2.5\n', "could be 1.234 or 1234"),
        ("a;b\n1.234;2,5\n", "could be 1.234 or 1234"),
        ("a,b\n1,2\n".encode("utf-16"), "CSV UTF-8"),
        ("a,b\n" + "1,2\n" * 300, "larger than the limit"),
    ],
)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        table = read(text, max_bytes=1000)
        [table.number(row, 0) for row in table.rows]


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
    assert table.header.cells == ("x", "y, z", "w")
    assert [[table.number(row, i) for i in range(3)] for row in table.rows] == [
        [round(value, 4) for value in row] for row in values
    ]
