import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedhpo import DataError


@pytest.fixture
def load_csv(load, tmp_path):
    def load_csv(text, name="sites.csv", clients=1, **keys):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(clients, type="csv", file_path=str(tmp_path / name), **keys)

    return load_csv


SITES = """\ufeff, Site ,Age,colour,same,part,Sick
0,03,1,red,5,train,yes
1,03,3 ,red ,5,train,no

2,03,?,blue,5,train,no
3,03,100,green,6,val,yes
4,03,,NA,5,test,no
"""
SITE_KEYS = {"label_column": "sick", "client_column": "SITE", "split_column": "part"}


def test_encoding_uses_training_rows_alone(load_csv):
    data = load_csv(SITES, **SITE_KEYS)
    unit = 1.5**0.5  # ages 1, 3 and the imputed 2 have the deviation 1 / unit
    x = np.concatenate([split.x for split in data.splits.values()])
    expected = [[-unit, 0, 1, 0], [unit, 0, 1, 0], [0, 1, 0, 0], [98 * unit, 0, 0, 1], [0, 0, 1, 0]]
    np.testing.assert_allclose(x, expected, rtol=1e-6)
    assert (data.names, data.classes) == (("03",), ("no", "yes"))
    assert data.splits["train"].y.tolist() == [1, 0, 0]
    lines = data.describe()
    assert "rows: 5 (3 train, 1 val, 1 test); 5 for a client" in lines
    assert "missing cells, imputed: Age (2), colour (1)" in lines


def test_columns_can_be_dropped_and_left_unscaled(load_csv):
    text = SITES.replace(",", "\t")
    data = load_csv(text, standardize=False, drop_columns=["Colour", "same"], **SITE_KEYS)
    assert data.splits["train"].x.tolist() == [[1], [3], [2]]


@pytest.mark.parametrize(
    ("levels", "more", "classes"),
    [
        (5, {}, 5),
        (50, {}, 0),
        (50, {"criterion": {"type": "CrossEntropyLoss"}}, 50),
        (50, {"eval": {"metrics": ["acc"]}}, 50),
        (5, {"hpo": {"metric": "val_rmse"}}, 0),
    ],
)
def test_whole_labels_are_classes_if_few_unless_the_config_says(load_csv, levels, more, classes):
    data = load_csv("a,label\n" + "".join(f"{i},{i % levels + 1}\n" for i in range(200)), more=more)
    assert len(data.classes or ()) == classes
    assert data.splits["train"].y.max() == (classes - 1 if classes else levels)
    assert ("guess" in data.understood[0]) == (not more)


def test_numbered_levels_are_categories_and_identifiers_are_left_out(load_csv, caplog):
    rows = "".join(f"P{i},{['2', '3', '4', '5more'][i % 4]},{i % 2}\n" for i in range(100))
    data = load_csv("id,doors,label\n" + rows)
    assert data.input_shape == (4,)
    assert "'id' is left out" in caplog.text


@pytest.mark.parametrize(
    ("clients", "names"),
    [(["10", "9", "-1"], ("-1", "9", "10")), (["s10", "s9", "NA"], ("NA", "s9", "s10"))],
)
def test_clients_are_in_natural_order(load_csv, clients, names):
    rows = "".join(f"{client},{i},{i % 2}\n" for i, client in enumerate(clients * 3))
    assert load_csv("client,a,label\n" + rows, clients=0).names == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("age,label\n1,0\n\n5o,1\n3,0\n", "sites.csv, row 4, column 'age': '5o' is not a number"),
        ('a,label\n"1,500",0\n"2,500",1\n', "row 2, column 'a': '1,500' is ambiguous"),
        ("a,label\n1,0\ninf,1\n", "row 3, column 'a': the value is inf"),
        ("a,label\n1,0\n2,1\n3,l\n", "row 4, column 'label': 'l' is not a number"),
        ("a,label\n1,x\n2,?\n", "row 3, column 'label': the row has no label"),
        ("a,label\n1,x\n2,x\n", "every row has the label 'x'"),
        ("client,a,label\nu,1,0\n,2,1\n", "row 3, column 'client': the row has no client"),
        ("split,a,label\ntrain,1,0\ntset,2,1\n", "row 3, column 'split': 'tset' is not a split"),
        ("label,a,b\n0,1,2\n1,2\n", "row 3 has 2 cells"),
        ("label,a\n0,1,2\n1,2,3\n", "row 2 has 3 cells"),
        ("label,a\n0,1\n1,2,3\n", "row 3 has 3 cells"),
        ("a,A,label\n1,2,0\n", "columns 1 and 2"),
        ("a,b\n1,0\n", "data.label_column"),
        ("a:label\n1:0\n", "no commas, semicolons or tabs"),
        ("a,label\n", "no rows"),
        (b"a,label\n\x81,0\n", "not UTF-8"),
    ],
)
def test_a_faulty_table_is_refused_with_the_place(load_csv, text, message):
    with pytest.raises(DataError, match=message):
        load_csv(text)


def test_a_misspelt_column_and_a_foreign_format_are_refused(load_csv):
    with pytest.raises(DataError, match="Did you mean 'Sick'"):
        load_csv(SITES, label_column="Sik")
    with pytest.raises(DataError, match="Save the table as CSV"):
        load_csv(SITES, "sites.json")


CELLS = st.sampled_from(["1", "2.5", "", "?", "a", " b", '"', "1e300", "True", "1,2", "9" * 30])


@given(st.lists(st.tuples(CELLS, CELLS), min_size=4, max_size=6))
def test_any_cells_are_refused_or_become_finite_inputs(load_csv, rows):
    text = "a,b,label\n" + "".join(f"{a},{b},{i % 2}\n" for i, (a, b) in enumerate(rows))
    try:
        data = load_csv(text)
    except DataError:
        return
    assert all(np.isfinite(split.x).all() for split in data.splits.values())


@pytest.mark.parametrize(
    ("file", "label", "clients", "rows", "features", "classes"),
    [
        ("heart-disease/heart.csv", "num", 4, 920, 13, 5),
        ("landmine/landmine.csv", "label", 29, 14_820, 9, 2),
        ("school/school.csv", "score", 139, 15_362, 28, 0),
    ],
)
def test_real_tables_have_their_published_sizes(
    load, fixtures, file, label, clients, rows, features, classes
):
    path = str(fixtures / "data" / file)
    data = load(type="csv", file_path=path, label_column=label, client_column="client")
    assert (len(data.names), data.input_shape) == (clients, (features,))
    assert (sum(len(s.y) for s in data.splits.values()), len(data.classes or ())) == (rows, classes)
    assert np.diff(data.splits["val"].offsets).min() > 0
    np.testing.assert_allclose(data.splits["train"].x.mean(0, float), 0, atol=1e-5)
