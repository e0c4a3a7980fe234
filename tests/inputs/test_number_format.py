import pytest

from infersweep.errors import InputError
from infersweep.inputs.number_format import has_plain_numbers
from infersweep.inputs.tables import read_csv


def read(folder, content):
    (folder / "file").write_text(content)
    sheet = read_csv(folder / "file", "a table", text=[], numbers=["a", "b"], required=["a", "b"])
    return [*sheet.numbers["a"], *sheet.numbers["b"]]


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        ("a;b\n93.758;8.579.609\n", [93758, 8579609]),
        ("a;b\n93.758;0,5\n", [93758, 0.5]),
        ("a;b\n93.758;0.5\n", [93.758, 0.5]),
        ("a;b\n93,758;8,579,609\n", [93758, 8579609]),
        ("a\tb\n93,758\t0,125\n", [93.758, 0.125]),
        ('a,b\n93.758,"1,5E+03"\n', [93758, 1500]),
        ('a,b\n93.758,"1,024"\n', [93.758, 1024]),
        ("a;b\n(5);7-\n", [-5, -7]),
    ],
)
def test_one_column_settles_the_format_of_the_others(tmp_path, content, numbers):
    assert read(tmp_path, content) == numbers


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a;b\n1;2\n3;93.758\n", r"'93.758' \(b, data row 2\) may be 93.758 or 93758.*Save the file with commas"),
        ("a;b\n0.5;2\n3;1,25\n", r"'0.5' \(a, data row 1\) has a decimal point, and '1,25' \(b, data row 2\).*one way"),
    ],
)
def test_an_ambiguous_or_contradictory_file_is_refused_with_the_value(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "is_plain"),
    [
        (b'{"a": "1,5"}', True),
        (b'a,b\n93.758,1e-05\n"x, y",4.44.2\n', True),
        (b"a;b\n1;2\n", False),
        (b"Export, Monday\na;b\n1;2\n", False),
        (b'a,b\n1,"0,5"\n', False),
        (b'a,b\n1,"1,024"\n', False),
        (b"a,b\n1,8.579.609\n", False),
        (b"a,b\n1,1.23457E+11\n", False),
        (b"", False),
        (b"\x1f\x8b damaged", False),
    ],
)
def test_numbers_are_plain_unless_a_spreadsheet_has_left_its_marks(tmp_path, content, is_plain):
    assert not has_plain_numbers(tmp_path / "file")
    (tmp_path / "file").write_bytes(content)
    assert has_plain_numbers(tmp_path / "file") is is_plain


def test_published_files_have_plain_numbers(samples):
    paths = [path for folder in ("opdumps", "leaderboard") for path in (samples / folder).rglob("*.csv*")]
    assert paths
    assert [path.name for path in paths if not has_plain_numbers(path)] == []
