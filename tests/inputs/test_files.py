import gzip
import lzma

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import read_table

from infersweep.errors import InputError
from infersweep.inputs.json_files import read_json_object
from infersweep.inputs.text import read_text
from infersweep.inputs.yaml_files import read_yaml
from infersweep.outputs.files import slug
from infersweep.outputs.tables import write_table

TEXT = "machine: café\nsizes: [1, 2]\n"


@pytest.mark.parametrize(
    "content",
    [
        *(TEXT.encode(each) for each in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")),
        TEXT.replace("\n", "\r\n").encode(),
        gzip.compress(TEXT.encode()),
    ],
    ids=range(9),  # gzip's bytes hold the time, and parallel workers must collect the same ids.
)
def test_yaml_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert read_yaml(tmp_path / "file") == {"machine": "café", "sizes": [1, 2]}


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a: 1\nb: {c: 1}\na: 2\n", "'a' is given twice, on lines 1 and 3"),
        (b"a:\n\tb: 1\n", "line 2.*Indent with spaces"),
        (b"[" * 40 + b"]" * 40, "nested deeper"),
        (LAUGHS.encode(), "aliases are expanded"),
        (b"a: &a [*a]", "aliases are expanded"),
        (gzip.compress(b"#" * 2**23), "limit of 4 MiB"),
        (gzip.compress(TEXT.encode())[:-9], "cut short"),
        (b"\x7fELF\x02\x01\0\0\0\x81", "not a text file"),
    ],
    ids=range(8),
)
def test_unusable_yaml_names_its_cause(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_yaml(tmp_path / "file")


def test_anchors_and_merges_may_override_keys(tmp_path):
    (tmp_path / "file").write_text("a: &base {x: 1, y: 2}\nb: {<<: *base, y: 3}\n")
    assert read_yaml(tmp_path / "file")["b"] == {"x": 1, "y": 3}


def test_text_never_becomes_a_formula_and_numbers_stay_numbers(tmp_path):
    values = ["=1+1", " @cmd", "-x", "a,b\n", -1.5, 2**40, None, float("nan")]
    write_table(tmp_path / "table.csv", ["id", "cell"], [{"id": 1, "cell": value} for value in values])
    cells = [row["cell"] for row in read_table(tmp_path / "table.csv")]
    assert cells == ["'=1+1", "' @cmd", "'-x", "a,b\n", "-1.5", "1099511627776", "", ""]


@settings(derandomize=True)
@given(st.text(), st.text())
def test_any_text_becomes_one_harmless_file_name_of_its_own(first, second):
    name = slug(first)
    assert "/" not in name
    assert name[0] not in ".-"
    assert len(name.encode()) <= 64
    assert (name == slug(second)) == (first == second)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    "text", ["machine: café", "machine: cafés", "}café\n", "[]", "# größe: ±1° €5\n"], ids=range(5)
)
def test_a_very_short_text_is_decoded(tmp_path, text, encoding):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "file", 100) == text


@pytest.mark.parametrize("name", ["file.gz", "file.txt"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, lzma.compress], ids=["plain", "gzip", "xz"])
def test_compression_is_told_by_content_and_the_limit_holds_for_it(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack(b"a" * 1000))
    assert read_text(tmp_path / name, 1000) == "a" * 1000
    with pytest.raises(InputError, match="larger than the limit"):
        read_text(tmp_path / name, 999)


def test_a_json_key_may_be_repeated_only_with_the_same_value(tmp_path):
    (tmp_path / "file").write_text('{"a": {"worldSize": 2, "worldSize": 2}, "worldSize": 4}')
    assert read_json_object(tmp_path / "file") == {"a": {"worldSize": 2}, "worldSize": 4}
    (tmp_path / "file").write_text('{"a": [{"worldSize": 2, "worldSize": 4}]}')
    with pytest.raises(InputError, match="'worldSize' is given twice"):
        read_json_object(tmp_path / "file")
