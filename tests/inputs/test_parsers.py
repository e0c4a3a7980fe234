"""Seeded properties of the parsers: what a library wrote reads back, and anything else is read or refused in words."""

import csv
import gzip
import io
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from infersweep.config import parse_config
from infersweep.errors import InputError
from infersweep.inputs.json_files import read_json_values
from infersweep.inputs.number_format import parse_number
from infersweep.inputs.tables import read_csv
from infersweep.inputs.yaml_files import read_yaml
from infersweep.outputs.tables import read_table, write_table
from infersweep.recipes.names import FORMS, parse_recipe
from infersweep.studies.leaderboard import causes, labels

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=120)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
TEXT = st.text(st.characters(exclude_categories=["Cs", "Cc", "Cn"]), max_size=8)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers") / "file"


@SEEDED
@given(
    st.lists(st.tuples(st.text('aé ,;"|\t', max_size=5), st.integers(-(10**9), 10**9)), min_size=1, max_size=6),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ",")]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "A title\n\n"]),
    ENCODINGS,
    st.sampled_from([bytes, gzip.compress]),
)
def test_a_csv_reads_back_in_any_dialect(path, rows, marks, ending, title, encoding, pack):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=marks[0], lineterminator=ending)
    writer.writerows([[" NAME", "Time [ms]"], *([f"x{a}x", f"{b / 100:.2f}".replace(".", marks[1])] for a, b in rows)])
    path.write_bytes(pack((title.replace("\n", ending) + text.getvalue()).encode(encoding)))
    sheet = read_csv(path, "a test", text=["name"], numbers=["time_ms"], required=["name"])
    assert sheet.text["name"].tolist() == [f"x{name}x" for name, _ in rows]
    assert sheet.numbers["time_ms"].tolist() == [cents / 100 for _, cents in rows]


@SEEDED
@given(st.integers(-(10**14), 10**14), st.sampled_from([",.", ".,", " ,", "'."]))
def test_a_number_reads_back_with_any_grouping(cents, marks):
    written = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert parse_number(written, decimal_mark=marks[1]) == cents / 100


@SEEDED
@given(DATA, ENCODINGS, st.sampled_from([None, 2]))
def test_yaml_and_json_read_back(path, data, encoding, indent):
    path.write_text(yaml.safe_dump([data, data], allow_unicode=True), encoding=encoding, newline="\r\n")
    assert read_yaml(path) == [data, data]
    path.write_text(f"{json.dumps(data, indent=indent, ensure_ascii=False)}\n" * 2, encoding=encoding, newline="\r\n")
    assert read_json_values(path) == [data, data]


@SEEDED
@given(st.binary(max_size=40) | st.text('a1,;"\n\r{}[]:&*!- \0', max_size=40).map(str.encode), st.booleans())
def test_any_bytes_are_read_or_refused_in_words(path, content, has_header):
    path.write_bytes(b"a,b\n" * has_header + content)
    for read in (read_yaml, read_json_values, lambda path: read_csv(path, "", text="a", numbers="b", required="a")):
        try:
            read(path)
        except InputError as error:
            assert str(path) in str(error)  # noqa: PT017


@SEEDED
@given(st.sampled_from(["matmul", "serving", "opdumps", "memory", "generate", "leaderboard"]), TEXT, DATA, st.data())
def test_any_value_under_any_key_is_accepted_or_refused_with_its_path(study, name, value, data):
    keys = ["model", "url", "isl", "path", "device", "tp", "recipes", "sources", "model_params", "estimate", "launch"]
    entry = {"name": name, data.draw(st.sampled_from(keys)): value}
    try:
        parse_config({study: entry})
    except InputError as error:
        assert study in str(error)  # noqa: PT017


@SEEDED
@given(st.sampled_from(FORMS).flatmap(lambda form: st.from_regex(form.pattern, fullmatch=True)), TEXT)
def test_a_recipe_name_is_matched_whole(name, extra):
    assert parse_recipe(name).name == name
    with pytest.raises(ValueError, match="unknown recipe"):
        parse_recipe(f"{name}?{extra}")


@SEEDED
@given(st.lists(TEXT, max_size=4), TEXT, st.from_regex(r"\d[a-zA-Z0-9-]{1,12}", fullmatch=True))
def test_an_error_and_a_machine_are_found_among_any_text(frames, message, machine):
    traceback = "\n".join(["KeyError: 1", *(f"  {frame}" for frame in frames), f"a.b.ValueError: {message}", ""])
    assert causes.last_error(traceback) == " ".join(f"a.b.ValueError: {message}".split())
    for prefix in ("perf-df-pytorch-cuda-awq", "perf-df-awq", "llm-perf-leaderboard"):
        assert labels.machine_of_file(f"{prefix}-{machine}.csv") == machine


@SEEDED
@given(st.text('=+-@ \t\ra,"\n', min_size=1, max_size=5))
def test_our_own_tables_hold_no_formula_and_read_back(path, text):
    write_table(path, ["name"], [{"name": text}])
    with path.open(newline="") as stream:
        assert not list(csv.reader(stream))[1][0].lstrip().startswith(("=", "+", "-", "@"))
    assert read_table(path) == [{"name": text}]
