"""Tables give the same arrays however they were saved, and a bad cell is named."""

import csv
import io

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo.data import Schema, encode_inputs, encode_new_examples, read, split
from zoo.data.tables import delimited
from zoo.errors import InputError

HEADER = ["length", "mass", "place", "kind"]
ROWS = [[f"{i * 7 % 40 + 0.5}", f"{900 + i * 37 % 400}", ("east", "west")[i % 3 > 0], "ab"[i // 20]] for i in range(40)]


def format_csv(rows, separator=",", **options):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return file.getvalue()


PLAIN = format_csv([HEADER, *ROWS])


@pytest.fixture
def load(tmp_path):
    def load(text, target="kind", encoding="utf-8", **options):
        (tmp_path / "table.CSV").write_bytes(text.encode(encoding))
        source = read(tmp_path / "table.CSV", target=target, **options)
        return split(source, seed=0, validation_fraction=0.2, test_fraction=0.2)

    return load


SAVED = {
    "crlf": PLAIN.replace("\n", "\r\n"),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", "  "),
    "padded": PLAIN.replace(",", " , "),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "thousands": format_csv([HEADER, *([a, f"{int(b):,}", c, d] for a, b, c, d in ROWS)]),
    "german": format_csv(
        [HEADER, *([a.replace(".", ","), f"{int(b):_}".replace("_", "."), *c] for a, b, *c in ROWS)], ";"
    ),
    "title": "Field notes,,,\n\n" + PLAIN,
    "empty rows": PLAIN.replace("a\n", "a\n\n,,,\n"),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "index": format_csv([["", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]),
    "r index": format_csv([HEADER, *([i + 1, *row] for i, row in enumerate(ROWS))]),
    "ids": format_csv([["n", "who", *HEADER], *([i + 1, f"p{i}", *row] for i, row in enumerate(ROWS))]),
    "odd spellings": PLAIN.replace("west", "\uff57est.", 2).replace(",b\n", ",\x1b[31mb\x1b[0m\n", 1),
    "label spellings": PLAIN.replace(",a\n", ", A \n", 3),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_arrays(way, load):
    expected, actual = load(PLAIN), load(SAVED[way])
    assert np.array_equal(actual.train.x, expected.train.x) and np.array_equal(actual.train.y, expected.train.y)
    assert actual.schema.classes == ("a", "b")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings_are_read(encoding, load):
    assert load(PLAIN.replace("mass", "Größe"), encoding=encoding).schema.columns[1].name == "Größe"


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.floats(-1e6, 1e6), st.text('ab,;"\n', max_size=5)), min_size=3, max_size=20),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 30),
)
def test_cells_come_back_as_the_csv_module_wrote_them(tmp_path_factory, values, separator, quoting, batch):
    rows = [[repr(number), "x" + word, "1"] for number, word in values]
    path = tmp_path_factory.mktemp("cells") / "table.csv"
    path.write_text(format_csv([["a", "b", "c"], *rows], separator, quoting=quoting))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BATCH_CELL_COUNT", batch)
        actual = [
            cell
            for _, cells in delimited.DelimitedText("t", path.read_text(), ["c"]).iterate_batches()
            for cell in cells
        ]
    assert actual == [cell for row in rows for cell in row]


def test_scaling_is_learned_on_the_training_split_alone(load):
    data = load(PLAIN, target="length")
    assert data.train.x[:, 0].mean() == pytest.approx(0, abs=1e-6)
    assert data.train.x[:, 0].std() == pytest.approx(1)
    assert data.schema.target_mean == pytest.approx(data.train.y.mean())
    assert set(data.test.y) <= {float(row[0]) for row in ROWS}
    assert msgspec.json.decode(msgspec.json.encode(data.schema), type=Schema) == data.schema


def test_new_rows_match_by_name_with_missing_values_and_unseen_categories(load, tmp_path):
    schema = load(PLAIN).schema
    length, mass, _ = schema.columns
    (tmp_path / "new.csv").write_text(f"Place,mass,length\nWEST,NA,{length.mean}\nnorth,{mass.mean},{length.mean}\n")
    expected = [[0, (mass.fill - mass.mean) / mass.scale, 0, 1], [0, 0, 0, 0]]
    np.testing.assert_allclose(encode_inputs(schema, tmp_path / "new.csv").x, expected, atol=1e-6)
    (tmp_path / "new.csv").write_text("place,length\nwest,3\n")
    with pytest.raises(InputError, match="no column 'mass'"):
        encode_inputs(schema, tmp_path / "new.csv")


def test_without_a_header_new_rows_may_leave_out_the_target(load, tmp_path):
    schema = load(format_csv([[d, a, b] for a, b, _, d in ROWS]), target="1").schema
    (tmp_path / "new.csv").write_text("0.5,900\n")
    expected = encode_inputs(schema, tmp_path / "table.CSV").x[:1]
    assert np.array_equal(encode_inputs(schema, tmp_path / "new.csv").x, expected)
    assert np.array_equal(encode_inputs(schema, np.array([0.5, 900])).x, expected)


def test_a_first_row_with_missing_values_is_no_title(load):
    assert "41 rows" in load("NA,,,4\n" + format_csv([[a, b, b, int(d == "a")] for a, b, _, d in ROWS]), "4").describe()


def test_evaluation_on_the_training_file_scores_only_its_test_rows(load, tmp_path):
    data = load(PLAIN)
    actual = encode_new_examples(data.schema, read(tmp_path / "table.CSV", target="kind"), data.get_training_hashes())
    assert np.array_equal(actual.x, data.test.x)


def test_the_description_states_each_choice(load):
    text = format_csv([["id", "size", "mark"], *([i, row[0], i % 4 + 3 if i else ""] for i, row in enumerate(ROWS))])
    line = load(text, target="mark").describe()
    assert all(
        part in line for part in ("regression", "--task classification", "1 row with no target", "--categorical): id")
    )
    assert load(text, target="mark", task="classification").schema.classes == ("3", "4", "5", "6")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (PLAIN + "1,2,east\n", {}, "line 42 has 3 cells"),
        (PLAIN + "1,2,east,a,b\n", {}, "line 42 has 5 cells"),
        (PLAIN + '1,2,"east,a\n', {}, "line 42.*quotation"),
        (PLAIN + "1,heavy,east,a\n", {}, "line 42, column 'mass': 'heavy' is not a number"),
        (PLAIN + "1,inf,east,a\n", {}, "line 42.*too large"),
        (PLAIN + "Total,9,,\n", {}, "line 42.*summary"),
        ("x;kind\n" + "1,234;a\n5;b\n" * 9, {}, "line 2.*decimal comma"),
        (PLAIN, {"target": "knd"}, "Did you mean 'kind'"),
        (PLAIN, {"target": None}, "Give --target"),
        (PLAIN, {"task": "regression"}, "line 2.*not a number"),
        (PLAIN.replace(",b\n", ",a\n"), {}, "single class"),
        (PLAIN.replace("mass", "length"), {}, "repeats length"),
        ("#REF!,3.5,1.5,a\n" + "1.5,2.5,3.5,b\n2.5,1.5,0.5,a\n" * 9, {"target": "4"}, "line 1, column '1'"),
        ("x,kind\n" + "5,0\n7,1\n" * 9 + "5,#REF!\n", {}, "line 20.*stands among labels"),
        ("", {}, "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_bad_tables_are_refused_with_the_location(text, options, message, load):
    with pytest.raises(InputError, match=f"table.CSV.*{message}"):
        load(text, **options)
