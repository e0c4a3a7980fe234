import gzip

import pytest

from infersweep.inputs.tables import read_csv

CLEAN = "Op Name,Time [ns],Other\ncafé,1234.5,x\nb,,y\n"


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(each) for each in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        gzip.compress(CLEAN.encode()),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.strip().encode(),
        CLEAN.replace("x", "x\0").encode(),
        f"Export of Monday,,\n\n{CLEAN}\n\n".encode(),
        "sep=;\n OP NAME ;time_ns;Other\n café ;1.234,5;x\nb;-;y\n".encode(),
        "Op Name;Time [ns]\ncafé;1234,5\nb;\n".encode(),
        'Other,Time [ns],Op Name\n"two\nlines","1,234.5",café\n,n/a,b\n'.encode(),
        "Op Name\tTime [ns]\tOther\ncafé\t1.2345E+03\nb\n".encode(),
    ],
    ids=range(15),
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    sheet = read_csv(
        tmp_path / "file",
        "a table",
        text=["Op Name", "Absent"],
        numbers=["Time [ns]"],
        required=["Op Name", "Time [ns]"],
    )
    named = [name != "" for name in sheet.text["Op Name"].tolist()]
    assert sheet.text["Op Name"].take(named).tolist() == ["café", "b"]
    assert sheet.numbers["Time [ns]"][named] == pytest.approx([1234.5, float("nan")], nan_ok=True)
    assert not sheet.unreadable["Time [ns]"].any()
    assert set(sheet.text["Absent"].tolist()) == {""}


@pytest.mark.parametrize(("encoding", "last"), [("cp1252", "café €"), ("utf-8", "café €"), ("utf-16", "🤗")])
def test_the_only_accent_may_be_far_down(tmp_path, encoding, last):
    (tmp_path / "file").write_bytes(("name,n\n" + "plain,1\n" * 100_000 + f"{last},2\n").encode(encoding))
    sheet = read_csv(tmp_path / "file", "a table", text=["name"], numbers=["n"], required=["name"])
    assert (sheet.text["name"].tolist()[-1], sheet.numbers["n"].sum()) == (last, 100_002)


@pytest.mark.parametrize("shift", range(4))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_long_file_full_of_emoji_keeps_its_encoding(tmp_path, encoding, shift):
    (tmp_path / "file").write_bytes((" " * shift + "Model 🤗,n\n" + f"{'🤗' * 30},1.0\n" * 3000).encode(encoding))
    sheet = read_csv(tmp_path / "file", "a table", text=["Model"], numbers=[], required=["Model"])
    assert set(sheet.text["Model"].tolist()) == {"🤗" * 30}
