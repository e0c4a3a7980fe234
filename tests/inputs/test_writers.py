import numpy as np
import pandas as pd
import pytest
from support import read_table

from infersweep.outputs.tables import write_columns, write_table
from infersweep.outputs.terminal import text_table

COLUMNS = {
    "number": [1 / 3, 123456.78912, 1.5e-9, 0.3 / 0.1, np.nan],
    "text": ["=1+1", "a\x1b[31m\0", 'say "a,b"\n', "", "é"],
    "flag": [True, False, True, True, True],
}
WRITERS = {
    "rows": lambda path: write_table(path, list(COLUMNS), pd.DataFrame(COLUMNS).to_dict("records")),
    "arrays": lambda path: write_columns(path, {name: np.array(cells, object) for name, cells in COLUMNS.items()}),
    "frame": lambda path: write_columns(path, pd.DataFrame(COLUMNS)),
}


@pytest.mark.parametrize("source", WRITERS)
def test_rows_arrays_and_frames_give_the_same_cells(tmp_path, source):
    WRITERS[source](tmp_path / "table.csv")
    assert [list(row.values()) for row in read_table(tmp_path / "table.csv")] == [
        ["0.3333333", "'=1+1", "True"],
        ["123456.789", r"a\x1b[31m\x00", "False"],
        ["1.5e-09", 'say "a,b"\n', "True"],
        ["3", "", "True"],
        ["", "é", "True"],
    ]


@pytest.mark.parametrize(("value", "cell"), [(-0.0, "0"), (1e4, "10000"), (2e15, "2000000000000000"), (np.inf, "inf")])
def test_a_whole_number_is_written_in_full(tmp_path, value, cell):
    write_table(tmp_path / "table.csv", ["a"], [{"a": value}])
    assert read_table(tmp_path / "table.csv") == [{"a": cell}]


def test_half_a_surrogate_pair_is_written_as_its_escape(tmp_path):
    write_table(tmp_path / "table.csv", ["reason"], [{"reason": "bad \ud83d"}])
    assert read_table(tmp_path / "table.csv") == [{"reason": r"bad \ud83d"}]


def test_a_terminal_table_aligns_its_columns_and_reads_no_markup():
    rows = [{"op": "[bold]a[/] :smile:", "us": 1234.56}, {"op": "\x1b", "us": None}]
    assert text_table(rows, {"op": ("op", ""), "us": ("[us]", ",.1f")}).splitlines() == [
        "  op                     [us]",
        "  [bold]a[/] :smile:  1,234.6",
        r"  \x1b",
    ]
    assert text_table([{"op": "a " * 500 + "z"}], {"op": ("op", "")}) == "  op\n  " + "a " * 500 + "z"
