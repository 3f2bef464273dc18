"""CSV as people save it gives the clean matrix, or an error that says where to look."""

from pathlib import Path

import numpy as np
import pytest

from mountain_goat.files import Entry, FileError, describe, read_into, write


def matrix_of(folder: Path, text: str | bytes) -> list[list[float]]:
    path = folder / "table.csv"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    matrix = np.empty(describe(str(path))[""].shape)
    read_into(str(path), {"": matrix})
    return [list(row) for row in matrix]


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n3,4.25",
        "x,y\n1.5,-2\n3,4.25\n",
        "x,2nd\n1.5,-2\n3,4.25\n",
        "# 2 rows, 2\n# x,y\n1.5,-2\n3,4.25\n",
        ",x,y\n0,1.5,-2\n1,3,4.25\n",
        ",0,1\n0,1.5,-2\n1,3,4.25\n",
        ",,x,y\na,0,1.5,-2\na,1,3,4.25\n",
        ",2023,2024\nOslo,1.5,-2\nRome,3,4.25\n",
        '"","x","y"\n"a, b",1.5,-2\n"c",3,4.25\n',
        "Results\n\n\tx\ty\nNew York\t1.5\t-2\nRome\t3\t4.25\n",
        "# x and y\n1.5e+00 -2.0e+00\n3.0e+00 4.25e+00\n# the end\n",
        "  x   y\n  1.5  -2\n  3 \t4.25\n",
        "Results\n1.5,-2\n3,4.25\n",
        "2024 results; final\nx,y\n1.5,-2\n3,4.25\n",
        "Results, final\n\nx,y\n1.5,-2\n3,4.25\n",
        "Results,,\n,,\nx,y,\n1.5,-2,\n,,\n3,4.25,\n",
        "\n\n1.5,-2\n  \n3,4.25\n\n",
        '"x, in m","y\nin s"\n"1.5", "-2" \n"3","4.25"\n',
        "\ufeff1.5,-2\r\n3,4.25\r\n",
        "1.5,-2\r3,4.25\r",
        "1.5,\t-2\n3,\t4.25\n",
        "x\ty\n1.5\t-2\n3\t4.25\n",
        "1,5\t-2\n3\t4,25\n",
        "x;y\n1,5;-2\n3;4,25\n",
        "sep=;\n1.5;-2\n3;4.25\n",
        '"1,5",-2\n3,"4,25"\n',
        "15E-1,\u22122\n+3,4.25\n",
        "größe,°C\n1.5,-2\n3,4.25\n".encode("cp1252"),
    ],
)
def test_forms_of_one_matrix(tmp_path: Path, text: str | bytes) -> None:
    assert matrix_of(tmp_path, text) == [[1.5, -2], [3, 4.25]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,5\n2,5\n", [[1, 5], [2, 5]]),
        ("sep=;\nprice\n1,5\n2\n", [[1.5], [2]]),
        ("1,234;2\n", [[1.234, 2]]),
        ("1.234;2\n0.125;3\n", [[1.234, 2], [0.125, 3]]),
        ("1.250\n31.000\n", [[1.25], [31]]),
        ("1.250,0.5\n31,2\n", [[1.25, 0.5], [31, 2]]),
        ("Sensor 1\n7\n", [[7]]),
        ("Prices\n\nx1\n1\n2\n", [[1], [2]]),
    ],
)
def test_forms_that_context_settles(tmp_path: Path, text: str, expected: list[list[float]]) -> None:
    assert matrix_of(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,x\n3,4\n", "row 1, column 2: 'x' is not a number"),
        ("1.O\n2\n", "row 1, column 1: '1.O' is not"),
        ("O.5\n2\n", "row 1, column 1: 'O.5' is not"),
        ("12 apples\n2\n", "row 1, column 1: '12 apples' is not"),
        ("approx. 1.75\n2\n", "row 1, column 1: 'approx. 1.75' is not"),
        ("x\ty\n1\t\n2\t\n", "row 2, column 2: the cell is empty"),
        ("1\t31\n2\t1.250\n", "'1.250' could be a fraction or thousands; write 1.25 or 1250"),
        ("NA,#DIV/0!\n1,2\n", "row 1, column 1: 'NA' is not"),
        ("x,y\nlow,high\n1,2\n", "row 2, column 1: 'low' is not"),
        ("x\noops\n1\n", "row 2, column 1: 'oops' is not"),
        ("1,2\n\ntotal,3\n", "row 3, column 1: 'total' is not"),
        ("1,2\n1_0,3\n", "row 2, column 1: '1_0' is not"),
        ("1 250\n3 400\n", "row 1, column 1: '1 250' is not"),
        ("1 2\n#N/A 4\n", "row 2, column 1: '#N/A' is not"),
        ("x\n\n1\n2\n", "row 2, column 1: the cell is empty"),
        ("0,1\n1.5,2.5\n", "row 1, column 1: this row could be data, or the header"),
        ("x\n1\n\n2\n", "row 3, column 1: the cell is empty"),
        (",a,b\n0,1,2\n1,,3\n", "row 3, column 2: the cell is empty"),
        (",a\n0,1\n1,\n", "row 3, column 2: the cell is empty"),
        ("x,y\n,0\n1,7\n", "row 2, column 1: the cell is empty"),
        (",0\n1.5,7\n", "row 1, column 1: the cell is empty"),
        (",1,2\n3,4,5\n", "row 1, column 1: the cell is empty"),
        ("1\n" * 300 + "\n2\n", "row 301, column 1: the cell is empty"),
        ("1,5;2\n" * 300 + "1.250;2\n", "row 301, column 1: '1.250' has a point"),
        ("1;2\n" * 300 + "1.250;2\n", "row 301, column 1: '1.250' could be a fraction"),
        ("1,,3\n4,5,6\n", "row 1, column 2: the cell is empty"),
        ("1,2,\n4,5,6\n", "row 1, column 3: the cell is empty"),
        ('x\n1\n""\n2\n', "row 3, column 1: the cell is empty"),
        ('x\n""\n1\n', "row 2, column 1: the cell is empty"),
        ("1\n2\n\n4\n", "row 3, column 1: the cell is empty"),
        ("x,y\n1,\n2,\n", "row 2, column 2: the cell is empty"),
        ("1,2\n3\n4,5\n", "row 2, column 2: the row has 1 cell, but others have 2"),
        ("1,2\n" * 300 + "1,2,3\n", "row 301, column 3: the row has 3 cells"),
        ("x,y\n1,5,2,5\n", "row 1, column 3: the header has 2 cells"),
        ("price\n1,5\n2,25\n", "row 2, column 1: '1,5' could be one number or two"),
        ("2\t1,234\n", "row 1, column 2: '1,234' could be a fraction or thousands"),
        ("1.234;2\n", "row 1, column 1: '1.234' could be a fraction or thousands"),
        ("1,5;2\n1.234;2\n", "row 2, column 1: '1.234' has a point, but row 1, column 1"),
        ('1,2\n3,"4\n', "row 2 has a stray or unclosed quote"),
        ("", "no rows of numbers"),
        ("x,y\n", "no rows of numbers"),
        ("1,2\n".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_errors_say_where(tmp_path: Path, text: str | bytes, message: str) -> None:
    with pytest.raises(FileError, match=r"table\.csv") as caught:
        matrix_of(tmp_path, text)
    assert message in str(caught.value)


@pytest.mark.parametrize("text", ["1\n2\n3\n", "1,2,3\n"])
def test_one_row_or_column_fills_a_vector(tmp_path: Path, text: str) -> None:
    (tmp_path / "v.csv").write_text(text)
    vector = np.empty(3, np.float32)
    read_into(str(tmp_path / "v.csv"), {"": vector})
    assert vector.tolist() == [1, 2, 3]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_written_digits_are_shortest_and_exact(tmp_path: Path, dtype: type) -> None:
    path = tmp_path / "out.csv"
    matrix: np.ndarray = np.random.default_rng(0).normal(size=(20, 5)).astype(dtype)
    matrix[0] = [0.1, np.nan, -np.inf, -0.0, 1e-30]
    write(str(path), {"": matrix})
    assert path.read_text().startswith("0.1,nan,-inf,-0.0,1e-30\n")
    assert describe(str(path)) == {"": Entry("real", (20, 5))}
    np.testing.assert_array_equal(np.loadtxt(path, dtype, delimiter=","), matrix)
    target = np.empty_like(matrix)
    read_into(str(path), {"": target})
    assert target.tobytes() == matrix.tobytes()


@pytest.mark.parametrize(("value", "text"), [(7, "7\n"), ([True, False], "1\n0\n")])
def test_lower_ranks_are_written_as_a_column(tmp_path: Path, value: object, text: str) -> None:
    write(str(tmp_path / "out.csv"), {"": np.array(value)})
    assert (tmp_path / "out.csv").read_text() == text


@pytest.mark.parametrize("shape", [(2, 2, 2), (0, 3)])
def test_shapes_that_csv_cannot_hold(tmp_path: Path, shape: tuple[int, ...]) -> None:
    with pytest.raises(FileError, match=r"use \.npy"):
        write(str(tmp_path / "out.csv"), {"": np.zeros(shape)})


@pytest.mark.parametrize("name", ["t.txt", "t.tsv", "t.csv"])
def test_savetxt_both_ways(tmp_path, name):
    path, matrix = str(tmp_path / name), np.random.default_rng(0).normal(size=(300, 3))
    np.savetxt(path, matrix, header="three columns")
    read_into(path, {"": (target := np.empty((300, 3)))})
    assert target.tolist() == matrix.tolist()
    write(path, {"": matrix})
    delimiter = {"txt": " ", "tsv": "\t", "csv": ","}[name[2:]]
    assert np.loadtxt(path, delimiter=delimiter).tolist() == matrix.tolist()


@pytest.mark.parametrize("text", ["1,75\n-58\n", "1,250\n3,100,000\n", "1.250,5\n"])
def test_commas_outside_a_csv_may_lie_within_numbers(tmp_path, text):
    (tmp_path / "t.tsv").write_text(text)
    with pytest.raises(FileError, match=r"row 1, column 1: .* could be one number or several"):
        describe(str(tmp_path / "t.tsv"))


@pytest.mark.parametrize(("top", "width"), [("sep=;", 1), ("sep=,", 2), ("x,y", 2)])
def test_a_first_line_settles_what_commas_mean(tmp_path, top, width):
    (tmp_path / "t.txt").write_text(f"{top}\n1,75\n2,5\n")
    assert describe(str(tmp_path / "t.txt")) == {"": Entry("real", (2, width))}


def test_spaces_in_a_txt_never_mark_thousands(tmp_path):
    (tmp_path / "t.txt").write_text("1 250\n3 400\n")
    assert describe(str(tmp_path / "t.txt")) == {"": Entry("real", (2, 2))}


@pytest.mark.parametrize(
    ("text", "expected", "note"),
    [
        (",a\n0,7\n1,8\n", [7, 8], "taken for an index"),
        (",a\n0,7\n1,8\n", [[0, 7], [1, 8]], None),
        ("0.0,1\n1.5,2.5\n", [[0, 1], [1.5, 2.5]], None),
        ("# 0,1\n1.5,2.5\n", [[1.5, 2.5]], None),
        ("x,y\n0,1\n1.5,2.5\n", [[0, 1], [1.5, 2.5]], None),
        ("0,1\n1,2\n", [[0, 1], [1, 2]], None),
    ],
)
def test_guesses_are_noted(tmp_path, text, expected, note):
    (tmp_path / "t.csv").write_text(text)
    notes = read_into(str(tmp_path / "t.csv"), {"": (target := np.empty(np.shape(expected)))})
    assert target.tolist() == expected
    assert [note in each for each in notes] == [True] * bool(note)


@pytest.mark.parametrize(
    ("header", "row"), [("x,y", "{0}.5,2"), (",x,y", "n{0},{0}.5,2"), ("x;y", "{0},5;2")]
)
def test_numpy_reads_a_long_table_once(tmp_path, monkeypatch, header, row):
    tables, loadtxt = [], np.loadtxt

    def recording(*arguments, **options):
        tables.append(loadtxt(*arguments, **options))
        return tables[-1]

    monkeypatch.setattr(np, "loadtxt", recording)
    monkeypatch.setattr("mountain_goat.files.csv_format.LARGE_BYTES", 0)
    text = "\n".join([header, *map(row.format, range(500))])
    assert matrix_of(tmp_path, text) == [[index + 0.5, 2] for index in range(500)]
    assert len(tables) == 1
