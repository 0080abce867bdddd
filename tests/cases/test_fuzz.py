"""Damaged input gives a result or one of fedhpo's errors. CONTRIBUTING.md has the long form."""

import gzip
import io
import json
import os
import re
import shutil
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import fedhpo
from fedhpo.cli.main import app
from fedhpo.data import load_data
from tests.commands import ROOT, cli

EXAMPLES = int(os.environ.get("FEDHPO_FUZZ", 0))
fuzzed = settings(max_examples=EXAMPLES or 60, derandomize=not EXAMPLES)
pytestmark = [pytest.mark.timeout(0)] if EXAMPLES else []

MARKS = [*",;\t|\"'\n\r \\{}[]()%?#:-.&*!@=<>~\0\xa0\ufeff\u2028²٣", "\r\n", "- ", ": ", "<<: "]
WORDS = ["", "1e999", "-0", "nan", "inf", "9" * 30, "1,5", "1.234", "True", "null", "label"]
WORDS += ["client", "split", "train", "sep=", "@data", "{0 1}", "{2}", "&a ", "*a", "!!str "]
ROWS = [(f"c{n % 2}", n * 0.5, "uv"[n % 3 == 0], n // 2 % 2) for n in range(12)]
CSV = "client,x,word,label\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS)
ARFF = (
    "% note\n@relation r\n@attribute client string\n@attribute 'x 1' numeric\n"
    "@attribute word {u, v}\n@attribute label {0,1}\n@data\n"
    + CSV.partition("\n")[2]
    + "{0 c1, 1 2.5, 3 1}\n'c0',1,'u',0,{1}\n"
)
TABLES = [CSV, CSV.replace(",", ";").replace(".", ","), CSV.replace(",", " "), CSV[20:]]
CONFIGS = [path.read_text() for path in sorted(ROOT.glob("configs/*.yaml"))]
CONFIGS += [
    "clients: {client_1: &a {train.optimizer.lr: 0.1}, b: {<<: *a}}\n"
    "train: {schedule: [{round: 2, params: *a}], optimizer: {betas: (0.9, 0.99)}}\n"
    "hpo:\n ss:\n  model.type: [lr, mlp]\n  model.hidden: {type: int, lower: 2, upper: 8}\n"
    "  c: {type: equal, child: model.hidden, parent: model.type, value: mlp}\n"
]
FOLDERS = sorted(path.parent for path in ROOT.glob("tests/released/*/*/*/journal.jsonl"))
DEEP = json.loads("[" * 300 + "]" * 300)
VALUES = [None, True, 0, -1, 7, 2**63, 1e308, -0.5, "", " ", "a\nb", [], [[]], [None], {}, {"a": 1}]
VALUES += [[[None, None]], DEEP, ...]


@st.composite
def damaged(draw, texts):
    """One of `texts`, with a few of its words and marks replaced."""
    pieces = re.findall(r"[\w.]+|.", draw(st.sampled_from(texts)), re.DOTALL)
    for _ in range(draw(st.integers(1, 4))):
        start, length = draw(st.integers(0, len(pieces))), draw(st.sampled_from([0, 1, 1, 2, 99]))
        new = draw(st.sampled_from([*MARKS, *WORDS, *pieces[:60]]))
        pieces[start : start + length] = [new * draw(st.sampled_from([1, 1, 1, 2, 40]))]
    return "".join(pieces)


def load(content):
    Path("table").write_bytes(content)
    with suppress(fedhpo.ConfigError, fedhpo.DataError):
        load_data(fedhpo.load_config({"data": {"type": "csv", "file_path": "table"}}))


@fuzzed
@given(damaged(TABLES), st.sampled_from(["utf-8", "utf-8", "utf-16", "cp1252"]))
def test_text_tables(text, encoding):
    load(text.encode(encoding, "replace"))


@fuzzed
@given(damaged([ARFF]))
def test_arff(text):
    load(text.encode())


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


@pytest.fixture(scope="module")
def workbook():
    """The files within an xlsx file."""
    import openpyxl

    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in [("client", "x", "word", "label"), *ROWS]:
        book.active.append(row)
    book.save(saved)
    with zipfile.ZipFile(saved) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


@fuzzed
@given(st.data())
def test_sheets(workbook, data):
    name = data.draw(st.sampled_from(["xl/worksheets/sheet1.xml", "xl/workbook.xml"]))
    load(zipped(workbook | {name: data.draw(damaged([workbook[name]]))}))


@fuzzed
@given(st.data())
def test_packed_tables(data):
    packed = [gzip.compress(CSV.encode(), mtime=0), zipped({"table.csv": CSV})]
    content = bytearray(data.draw(st.sampled_from(packed)))
    for _ in range(2):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    load(content)


@fuzzed
@given(damaged(CONFIGS))
def test_yaml(text):
    Path("tune.yaml").write_text(text, encoding="utf-8")
    with suppress(fedhpo.ConfigError):
        fedhpo.load_config("tune.yaml")


@fuzzed
@given(st.sampled_from(sorted(fedhpo.global_cfg.flat())), damaged(["[1, {a: b}]", "0.5", "a"]))
def test_overrides(key, text):
    with suppress(fedhpo.ConfigError):
        fedhpo.load_config({}, [key, text])


def slots(value):
    """Each list or dict within `value`, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(min(len(value), 2)):
            yield value, key
            yield from slots(value[key])


def spoil(data, value):
    holder, key = data.draw(st.sampled_from(list(slots(value))))
    holder[key] = data.draw(st.sampled_from(VALUES))
    if holder[key] is ...:
        del holder[key]


def write_journal(bodies):
    """With the right checksums, which would otherwise stop all damage."""
    crc, lines = 0, []
    for body in bodies:
        crc = zlib.crc32(body, crc)
        lines.append(b'{"crc":"%08x",%s\n' % (crc, body))
    Path("hpo/journal.jsonl").write_bytes(b"".join(lines))


def copy_of(folder):
    """Its header and its events."""
    Path("hpo").mkdir(exist_ok=True)
    for name in ("experiment.json", "journal.jsonl"):
        shutil.copy(folder / name, "hpo")
    events = [json.loads(line) for line in (folder / "journal.jsonl").read_text().splitlines()]
    return json.loads((folder / "experiment.json").read_text()), events


def show():
    for flags in ([], ["--json"]):
        result = CliRunner().invoke(app, ["show", "hpo", *flags], catch_exceptions=False)
        assert result.exit_code in (0, 2)


@fuzzed
@given(st.sampled_from(FOLDERS), st.data())
def test_headers(folder, data):
    header, _ = copy_of(folder)
    spoil(data, data.draw(st.sampled_from([header, header["config"]["hpo"]])))
    Path("hpo/experiment.json").write_text(json.dumps(header))
    show()


@fuzzed
@given(st.sampled_from(FOLDERS), st.data())
def test_journals(folder, data):
    _, events = copy_of(folder)
    kind = data.draw(st.sampled_from(sorted({event["event"] for event in events})))
    event = data.draw(st.sampled_from([event for event in events if event["event"] == kind]))
    if data.draw(st.integers(0, 4)):
        spoil(data, event)
    else:
        events.remove(event)
        events.insert(data.draw(st.integers(0, len(events))), event)
    for event in events:
        event.pop("crc", None)
    write_journal(json.dumps(event).encode()[1:] for event in events)
    show()


@pytest.mark.parametrize("body", [b'"event":', b'"event":"end","reason":7}', b'"event":[]}'])
def test_a_line_with_a_sound_checksum_and_no_sound_event_is_named(body):
    copy_of(FOLDERS[0])
    write_journal([body])
    assert "journal.jsonl, line 1" in cli("show", "hpo", status=2).stderr


@pytest.mark.parametrize(
    ("field", "value"),
    [("curve", [[None, 1.0]]), ("last", {"a": DEEP}), ("rounds", "3"), ("status", "new")],
)
def test_a_result_of_the_wrong_shape_is_named(field, value):
    _, events = copy_of(FOLDERS[0])
    line, event = next((n, e) for n, e in enumerate(events, 1) if e["event"] == "results")
    event["trials"][0][field] = value
    write_journal(json.dumps(event).encode()[1:] for event in events)
    assert f"journal.jsonl, line {line} is damaged" in cli("show", "hpo", status=2).stderr


@pytest.mark.parametrize("entry", [{"upper": 1}, {"lower": 0, "upper": 1, "log": True}])
def test_a_header_with_an_impossible_range_is_named(entry):
    header, _ = copy_of(FOLDERS[0])
    header["config"]["hpo"]["ss"] = {"train.optimizer.lr": {"type": "float"} | entry}
    Path("hpo/experiment.json").write_text(json.dumps(header))
    assert "'config.hpo.ss'" in cli("show", "hpo", status=2).stderr


# With time that grew as the square, each of these would outlast the suite's timeout by hours.
LONG = 1_000_000


@pytest.mark.parametrize("run", ["1", " ", "\t", "'", "\\'", "_000", ":", "(", "{", "%", "1 "])
def test_a_long_run_of_one_mark_is_read_once(run):
    text = run * (LONG // len(run))
    load(f"{ARFF}a{text}b%\n".encode())
    load(f"{ARFF}c0,1,{text}'x,{text}\n".encode())
    load(f"@attribute a{text}b\n@data\n1\n".encode())
    load(f"{CSV}c0,1{text}x,u,0\n".encode())
    for config in (f"data.transform: 1{text}x", f"hpo.trainable: a{text}x-", f"a: [\n{text}\n"):
        Path("tune.yaml").write_text(config)
        with suppress(fedhpo.ConfigError):
            fedhpo.load_config("tune.yaml")
