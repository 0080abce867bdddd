import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedhpo import DataError
from fedhpo.data.tables.outline import outline

CLEAN = """client,split,dose,colour,label
007,train,1.5,rosé,0
007,train,1234.25,blue,1
007,val,-0.125,rosé,1
NA,train,2,blue,0
NA,test,3.125,rosé,1
"""
INPUTS = [[1.5, 0, 1], [1234.25, 1, 0], [2, 1, 0], [-0.125, 0, 1], [3.125, 0, 1]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(load, tmp_path):
    def read(content, name="t.csv", clients=0, **keys):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(clients, type="csv", file_path=str(tmp_path / name), standardize=False, **keys)

    return read


def inputs(data):
    return np.concatenate([split.x for split in data.splits.values()]).tolist()


def check_clean(data):
    assert (data.names, data.classes, inputs(data)) == (("007", "NA"), ("0", "1"), INPUTS)
    assert [split.y.tolist() for split in data.splits.values()] == [[0, 1, 0], [1], [1]]


def zipped(text):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("t.csv", text)
    return packed.getvalue()


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(packed := io.BytesIO())
    return packed.getvalue()


FORMS = {
    "decimal commas": GERMAN,
    "grouped by points": GERMAN.replace("1234", "1.234"),
    "grouped by spaces": GERMAN.replace("1234", "1\u00a0234"),
    "grouped by commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "  "),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": GERMAN.encode("cp1252"),
    "UTF-32": GERMAN.encode("utf-32"),
    "accents apart": CLEAN.replace("é", "e\u0301", 1),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "sep line": "sep=;\n" + GERMAN,
    "title": "Doses\n\nExported on Monday, by the lab\n" + CLEAN,
    "padded title": "Doses;;;;\n;;;;\n" + GERMAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,\n\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators in some rows": CLEAN.replace("1\n", "1,,\n"),
    "padding": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "letter case": CLEAN.replace(HEADER, HEADER.upper()).replace("train", "Train"),
    "dev": CLEAN.replace("val,", "dev,"),
    "validation": CLEAN.replace("val,", "VALIDATION,"),
    "target": CLEAN.replace("label", "Target"),
    "gzip": gzip.compress(GERMAN.encode("utf-16"), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(read, form):
    check_clean(read(FORMS[form], "t.data"))


def test_parquet_and_xlsx_give_the_clean_table(read):
    frame = pd.read_csv(io.StringIO(CLEAN), keep_default_na=False)
    rows = [["Doses"], [], list(frame), *frame.to_numpy().tolist()]
    check_clean(read(workbook(rows), "t.xlsx"))
    rows[4][2] = "5o"
    with pytest.raises(DataError, match="row 5, column 'dose': '5o'"):
        read(workbook(rows), "t.xlsx")
    pytest.importorskip("pyarrow")
    check_clean(read(frame.convert_dtypes().set_index("client").to_parquet(), "t.parquet"))


def test_without_a_header_columns_go_by_position_and_the_last_is_the_label(read, caplog):
    check_clean(read(BODY, client_column=0, split_column="column_1", label_column=-1))
    check_clean(read(BODY, client_column=0, split_column=1))
    assert "the last column 'column_4' is taken as the label" in caplog.text
    assert len(inputs(read("a,u,p\nb,u,q\na,v,q\nb,v,p\n", clients=1))) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,label\n7,0\n"1,234",1\n', "row 3, column 'a': '1,234' is ambiguous.*1234 or 1.2340"),
        ("a;b;label\n1,5;7;0\n2;1.234;1\n", "row 3, column 'b': '1.234' is ambiguous"),
        ("a;label\n950;0\n1.234;1\n", "row 3, column 'a': '1.234' is ambiguous"),
        ("a;label\n1,5;0\n2,5;0\n2.5;1\n", "row 4, column 'a': '2.5' .* decimal comma"),
        ("0,1,2\n5,3,0\n6,4,1\n", "row 1 may be a header or data.*'0'"),
        ("5o,1,2\n5,3,0\n6,4,1\n", "row 1 may be a header or data.*'5o'"),
        ("sep=;\nDoses\n\na;label\n1;0\n;\n2;1\n5o;1\n", "row 8, column 'a': '5o'"),
        ('a,b,label\n1,"x\ny",0\n2,z,1\n5o,z,1\n', "row 5, column 'a': '5o'"),
        ('a,label\n1,0\n2,"1\n3,0\n', "row 3: a quote"),
        ("a,label\n1,0\n?,?\n2,1\n", "row 3, column 'label': the row has no label"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "is damaged"),
        (b"PK\x03\x04 and no more", "is damaged"),
        ("", "no rows"),
    ],
)
def test_an_ambiguous_or_faulty_file_is_refused_with_its_own_line(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


@given(
    st.lists(st.integers(-(10**6), 10**6), min_size=3, max_size=6),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), (",", ",")]),
    st.booleans(),
)
def test_quarters_survive_any_marks(read, quarters, marks, grouped):
    separator, mark = marks
    swap = str.maketrans(".,", ",." if mark == "," else ".,")
    words = [format(q / 4, ",.2f" if grouped else ".2f").translate(swap) for q in quarters]
    rows = "".join(f'"{word}"{separator}{i % 2}\n' for i, word in enumerate(words))
    data = read(f"a{separator}label\n{rows}", clients=1)
    assert sorted(inputs(data)) == [[q / 4] for q in sorted(quarters)]


@given(
    st.sampled_from(["", "a,label\n", "@relation r\n"]), st.text("1,;\"' \n\t.a?{%", max_size=30)
)
def test_any_text_is_read_or_refused(read, start, text):
    try:
        data = read(start + text, clients=1)
    except DataError:
        return
    assert np.isfinite(inputs(data)).all()


ARFF = """% a comment
@RELATION r
@attribute 'body weight' REAL
@attribute grade {1, 2, 'a, b'}
@attribute part {train, val}
@attribute 'it\\'s' {10,20}
@data
1, 1, train, 10 % a remark
3,'a, b',train,20
?,2,train,10
{0 8, 1 'a, b', 2 val}
"""


def test_arff_nominals_are_categories_even_if_they_look_like_numbers(read):
    data = read(ARFF, "t.arff", split_column="part", clients=1)
    assert inputs(data) == [[1, 1, 0, 0], [3, 0, 0, 1], [2, 0, 1, 0], [8, 0, 0, 1]]
    assert data.classes == ("10", "20")
    assert "label column: it's" in data.understood
    with pytest.raises(DataError, match="row 10, column 'grade': '3' is not among"):
        read(ARFF.replace("?,2", "?,3"), "t.arff")


@pytest.mark.parametrize("pattern", ["", "*"])
def test_each_file_is_a_client_and_columns_align_by_name(load, tmp_path, caplog, pattern):
    (tmp_path / "007.csv").write_text("a,b,split,label\n1.5,2,train,0\n3,4,val,1\n")
    (tmp_path / "NA.csv.gz").write_bytes(
        gzip.compress(b"B;A;Label;split\n6;5,5;1;train\n", mtime=0)
    )
    for stray in ("README", ".DS_Store", "notes.txt"):
        (tmp_path / stray).write_text("Two sites, one file each")
    keys = {"type": "csv", "file_path": str(tmp_path / pattern), "standardize": False}
    data = load(**keys)
    assert (data.names, inputs(data)) == (("007", "NA"), [[1.5, 2], [5.5, 6], [3, 4]])
    assert "README, notes.txt" in caplog.text
    (tmp_path / "west.csv").write_text("a,b,split,label\n\n5o,2,train,0\n")
    with pytest.raises(DataError, match=r"west\.csv, row 3, column 'a': '5o'"):
        load(**keys)
    (tmp_path / "west.csv").write_text("a,c,split,label\n1,2,train,0\n")
    with pytest.raises(DataError, match=r"west\.csv lacks b and has the extra columns c"):
        load(**keys)


def test_ids_and_copies_of_the_label_are_warned_of_and_outlined(read, caplog, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=100)
    columns = {
        "row": range(500, 600),
        "age": rng.integers(20, 80, 100),
        "bill": y + rng.random(100),
    }
    read(pd.DataFrame(columns | {"label": y}).to_csv(index=False))
    assert "'row' looks like an id" in caplog.text and "'bill' may leak" in caplog.text
    assert "'age'" not in caplog.text
    found = outline(tmp_path / "t.csv")
    assert [column.id_like for column in found] == [True, False, False, False]
    assert (found[-1].examples, found[-1].rows, found[-1].numeric) == (("0", "1"), 100, True)


@pytest.mark.parametrize(
    ("columns", "levels", "message"),
    [(1, 1001, "1,001 different.*limit of 1,000"), (11, 1000, "11,000 one-hot inputs")],
)
def test_too_wide_a_one_hot_encoding_is_refused(read, columns, levels, message):
    frame = pd.DataFrame({f"c{k}": [f"w{i % levels}" for i in range(2100)] for k in range(columns)})
    with pytest.raises(DataError, match=message):
        read(frame.assign(label=np.arange(2100) % 2).to_csv(index=False))


def test_a_metric_does_not_turn_measurements_into_classes(load):
    with pytest.raises(DataError, match="acc needs classes, but the label has 214 different"):
        load(type="diabetes", more={"eval": {"metrics": ["acc"]}})


@pytest.mark.parametrize(
    ("file", "clients", "rows", "features", "classes"),
    [
        ("heart-disease/processed.*.data", 4, 920, 13, 5),
        ("tabular/car.arff", 10, 1728, 21, 4),
        ("tabular/credit.g.arff", 10, 1000, 61, 2),
        ("tabular/vehicle.arff", 10, 846, 18, 4),
        ("tabular/transfusion.data", 10, 748, 4, 2),
    ],
)
def test_real_files_need_only_their_path(
    load, fixtures, caplog, file, clients, rows, features, classes
):
    data = load(type="csv", file_path=str(fixtures / "data" / file))
    assert (len(data.names), data.input_shape, len(data.classes)) == (clients, (features,), classes)
    assert sum(len(split.y) for split in data.splits.values()) == rows
    # Switzerland writes 0 for an unknown cholesterol, and many donors have the same history.
    expected = {
        "heart-disease/processed.*.data": ["scale at site 'processed.switzerland'"],
        "tabular/transfusion.data": ["27 of the 78 test rows repeat a training row"],
    }.get(file, [])
    warned = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert all(words in text for words, text in zip(expected, warned, strict=True))


def test_a_nominal_attribute_without_any_value_gives_no_input(load, tmp_path):
    head = "@attribute empty {a, b}\n@attribute size numeric\n@attribute class {p, q}\n@data\n"
    path = tmp_path / "rows.arff"
    path.write_text(head + "".join(f"?,{row % 7}.5,{'pq'[row % 2]}\n" for row in range(60)))
    assert load(type="csv", file_path=str(path)).input_shape == (1,)
    with pytest.raises(DataError, match=r"\(empty\) are empty in every training row"):
        load(type="csv", file_path=str(path), drop_columns=["size"])
