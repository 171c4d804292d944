"""What a column is taken for, and that every form of a table gives the same arrays."""

import datetime
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from zoo.data import encode_inputs, read, split
from zoo.errors import InputError

COUNT = 60
NOISE = np.random.default_rng(0).normal(size=COUNT).round(3)
DAYS = [datetime.date(2021, 1, 1) + datetime.timedelta(5 * i) for i in range(COUNT)]
FRAME = pl.DataFrame(
    {"sold": DAYS, "size": NOISE + 5, "tiny": NOISE * 1e-12, "city": ["Łódź", "Oslo", None] * 20, "label": [3, 5] * 30}
)


def load_dataset(source, **options):
    return split(read(source, **options), seed=0, validation_fraction=0.15, test_fraction=0.2)


def write_text(text, name="table.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


def write_table(**columns):
    return write_text(pl.DataFrame(columns | {"noise": NOISE, "label": ["a"] * 30 + ["b"] * 30}).write_csv())


def decode_column(data, source, column=0):
    scaling = data.schema.columns[column]
    return (encode_inputs(data.schema, source).x[:, column].astype(float) * scaling.scale + scaling.mean).tolist()


def write_messy_workbook(path):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet("Read me").write(0, 0, "Prices are in euros")
        sheet = book.add_worksheet("Sales")
        sheet.write(1, 1, "Sales of 2021")
        sheet.write_row(3, 1, FRAME.columns)
        for i, (sold, size, *rest) in enumerate(FRAME.rows()):
            sheet.write_row(4 + i + i // 20, 1, [sold, str(size) if i % 2 else size, *rest])


FORMS = {
    "clean.xlsx": FRAME.write_excel,
    "messy.xlsx": write_messy_workbook,
    "a[1].parquet": lambda path: FRAME.write_parquet(Path(path).resolve()),
    "a.csv.gz": lambda path: Path(path).write_bytes(gzip.compress(FRAME.write_csv().encode())),
    "a.tra": FRAME.write_csv,
    "american.csv": lambda path: FRAME.write_csv(path, date_format="%m/%d/%y"),
    "worded.csv": lambda path: FRAME.write_csv(path, date_format="%b %d %Y"),
    "german.csv": lambda path: FRAME.write_csv(path, separator=";", decimal_comma=True, date_format="%d.%m.%Y"),
}


@pytest.mark.parametrize("form", [*FORMS, "polars", "pandas"])
def test_every_form_gives_the_same_arrays(form):
    expected = load_dataset(write_text(FRAME.write_csv()))
    frames = {"polars": FRAME, "pandas": pd.DataFrame(FRAME.to_dict(as_series=False)).convert_dtypes()}
    if form in FORMS:
        FORMS[form](form)
    source = frames.get(form, Path(form))
    actual = load_dataset(source, target="label")
    np.testing.assert_allclose(actual.train.x, expected.train.x, atol=1e-6)
    assert np.array_equal(actual.train.y, expected.train.y) and actual.schema.classes == ("3", "5")
    np.testing.assert_allclose(
        encode_inputs(expected.schema, source).x, encode_inputs(expected.schema, FRAME).x, atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *((name, "utf-8") for name in ("Łódź", "Москва", "東京", "é", "İzmir", "🙂", "m²", "½", "→", "×")),
        *((name, "cp1252") for name in ("Zürich", "São Paulo", "é", "5 €", "Œuvre")),
    ],
)
def test_a_short_file_is_not_garbled(name, encoding):
    assert name in read(write_text(f"a,y\n1,{name}\n2,Oslo\n", encoding=encoding)).classes


def test_a_named_encoding_is_kept_for_new_files_which_may_also_be_unicode():
    data = load_dataset(write_text("city,y\n" + "Шуя,a\nШия,b\n" * 9, encoding="cp1251"), encoding="cp1251")
    for encoding in ("cp1251", "utf-8"):
        assert encode_inputs(data.schema, write_text("city" + "\n" + "Шуя", encoding=encoding)).x.tolist() == [[0, 1]]


def test_the_decimal_mark_of_training_is_kept_and_a_conflict_is_refused():
    data = load_dataset(write_text("price;area;y\n" + "".join(f"{100 + i}.000;{i},5;{i % 2}\n" for i in range(40))))
    assert decode_column(data, write_text("price;area\n350.000;60\n")) == pytest.approx([350_000])
    assert decode_column(data, pl.DataFrame({"price": [120_000.125], "area": [1.125]}), 1) == pytest.approx(
        [1.125], abs=1e-4
    )
    with pytest.raises(InputError, match=r"line 2, column 'price'.*thousands"):
        encode_inputs(data.schema, write_text("price,area\n350.000,60.5\n"))
    with pytest.raises(InputError, match=r"'1\.200' may have"):
        load_dataset(write_text("price;y\n" + "950;a\n1.200;b\n" * 9))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("id", [5000 + 7 * max(i, 1) for i in range(COUNT)]),
        ("id", np.arange(COUNT) * 1.0),
        ("instant", range(1, COUNT + 1)),
        ("Customer number", range(700, 700 + 3 * COUNT, 3)),
        ("orderid", range(700, 700 + 3 * COUNT, 3)),
        ("code", [f"K-{i}" for i in range(COUNT)]),
    ],
)
def test_an_id_is_ignored_unless_it_is_requested(name, cells):
    path = write_table(**{name: cells})
    schema = load_dataset(path).schema
    assert (schema.ignored, schema.reading.id) == ((name,), name)
    assert load_dataset(path, categorical=[name]).schema.ignored == ()


@pytest.mark.parametrize(("name", "first"), [("year", 1950), ("week", 1), ("Jahr", 1950)])
def test_a_count_of_time_is_a_feature(name, first):
    assert load_dataset(write_table(**{name: range(first, first + COUNT)})).schema.list_input_names() == [name, "noise"]


def test_options_overrule_guesses_and_name_real_columns():
    path = write_table(id=range(COUNT), zone=[1, 2, 3] * 20)
    schema = load_dataset(path, numeric=["id"], categorical=["Zone"], ignore=["noise"]).schema
    assert (schema.list_input_names(), schema.shape) == (["id", "zone"], (4,))
    with pytest.raises(InputError, match=r"--ignore column 'nois'\. Did you mean 'noise'"):
        load_dataset(path, ignore=["nois"])


def test_a_date_gives_its_time_season_and_weekday():
    data = load_dataset(write_table(sold=[f"{day} {i % 24}:00" for i, day in enumerate(DAYS)]))
    new = write_text("sold,noise\n4 July 2022 6:00 PM,0\n")
    days = (datetime.date(2022, 7, 4) - datetime.date(1970, 1, 1)).days + 0.75
    assert [decode_column(data, new, i)[0] for i in range(5)] == pytest.approx([days, 0, -1, -1, 0], abs=0.06)
    assert data.schema.columns[5].categories[encode_inputs(data.schema, new).x[0, 5:12].argmax()] == "Monday"


@pytest.mark.parametrize("format", ["%Y-%m", "%B %Y", "%d-%b-%y"])
def test_months_are_dates_but_versions_are_not(format):
    months = [datetime.date(2000 + i // 12, i % 12 + 1, 1) for i in range(COUNT)]
    data = load_dataset(write_table(sold=[month.strftime(format) for month in months], version=["1.2.3", "1.4.1"] * 30))
    assert list(data.schema.reading.dates) == ["sold"]
    assert decode_column(data, Path("table.csv"))[1] == pytest.approx(30 * 365 + 7 + 31, abs=0.01)


def test_the_order_of_day_and_month_is_proved_or_kept_but_never_guessed():
    data = load_dataset(write_table(sold=[f"{day:%m/%d/%Y}" for day in DAYS]))
    expected = encode_inputs(data.schema, write_text("sold,noise\n2021-01-02,0\n")).x
    assert np.array_equal(encode_inputs(data.schema, write_text("sold,noise\n01/02/2021,0\n")).x, expected)
    with pytest.raises(InputError, match="day or the month first"):
        load_dataset(write_table(sold=[f"01/{i % 12 + 1:02}/{2000 + i // 12}" for i in range(COUNT)]))


def test_a_unit_is_dropped_and_another_unit_is_refused():
    data = load_dataset(write_table(weight=[f"{i}.5 kg" for i in range(COUNT)]))
    assert decode_column(data, write_text("weight,noise\n12.3 kg,0\n7,0\n")) == pytest.approx([12.3, 7])
    with pytest.raises(InputError, match="'500 g' is not a number"):
        decode_column(data, write_text("weight,noise\n500 g,0\n"))


def test_an_apostrophe_groups_thousands_and_nothing_else():
    data = load_dataset(write_table(price=[f"{i + 1}'500" for i in range(COUNT)], height=["5'10", "6'1"] * 30))
    assert decode_column(data, Path("table.csv"))[0] == pytest.approx(1500, abs=0.1)
    assert data.schema.columns[1].categories == ("5'10", "6'1")


def test_numbers_with_many_below_a_limit_are_refused_by_the_cell():
    with pytest.raises(InputError, match=r"line 2, column 'lead': '<0\.1'"):
        load_dataset(write_table(lead=[str(value) if i % 3 else "<0.1" for i, value in enumerate(NOISE)]))


def test_rare_and_unseen_categories_count_as_one_among_many():
    tags = [f"t{i % 2500}" for i in range(7000)] + ["common"] * 100
    schema = load_dataset(pl.DataFrame({"tag": tags, "y": [0, 1] * 3550})).schema
    assert schema.columns[0].categories == ("common", "(rare)")
    assert encode_inputs(schema, pl.DataFrame({"tag": ["common", "t1", "new"]})).x.tolist() == [[1, 0], [0, 1], [0, 1]]


def test_an_outlier_is_named_and_leaves_the_others_their_scale():
    data = load_dataset(write_table(a=[1e9, *NOISE[1:]]))
    assert "line 2, column 'a'" in data.describe()
    assert decode_column(data, Path("table.csv"))[1:] == pytest.approx(NOISE[1:], abs=1e-5)
    assert data.schema.columns[0].scale == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["EU", "NA", "SA"], ("EU", "NA", "SA")),
        (["yes", "NA", "no"], ("no", "yes")),
        (["A", "a", "B"], ("A", "a", "B")),
        (["Cat", "cat", "cat", "dog"], ("cat", "dog")),
        ([1, 2, 5], ("1", "2", "5")),
    ],
)
def test_the_classes_of_a_column(labels, classes):
    assert load_dataset(pl.DataFrame({"a": NOISE, "class": labels * (COUNT // len(labels))})).schema.classes == classes


def test_a_missing_value_of_pandas_is_no_class():
    with pytest.raises(InputError, match="example 3 has no label"):
        read((NOISE, pd.Series(["a", "b", pd.NA] * 20, dtype="string")))


def test_numbers_lined_up_with_spaces_may_end_in_a_tab_and_a_name():
    text = "".join(f'{i % 9}.5   {value}   1\t"kiln {i % 2}"\n' for i, value in enumerate(NOISE))
    assert load_dataset(write_text(text), target="1").schema.list_input_names() == ["2", "3", "4"]


@pytest.mark.parametrize("shown_as", [14, 22, "d-mmm", "mmm-yy", "[$-F800]dddd\\,\\ mmmm\\ dd\\,\\ yyyy", "0"])
def test_a_workbooks_serial_numbers_are_dates_if_it_shows_them_as_dates(shown_as):
    with xlsxwriter.Workbook("sales.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["sold", "y"])
        sheet.write_column(1, 0, [44197 + 5 * i for i in range(COUNT)], book.add_format({"num_format": shown_as}))
        sheet.write_column(1, 1, NOISE)
    sold = DAYS if shown_as != "0" else range(44197, 44197 + 5 * COUNT, 5)  # 44197 is 1 January 2021 to Excel
    expected = load_dataset(pl.DataFrame({"sold": sold, "y": NOISE}))
    assert load_dataset(Path("sales.xlsx")).schema.columns == expected.schema.columns
