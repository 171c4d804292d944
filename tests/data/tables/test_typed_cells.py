"""A cell means the same in text, a workbook, Parquet and a data frame, and whatever its neighbors are."""

import datetime
import decimal
import gzip
import zipfile
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from zoo.data import InputFormat, encode_inputs, limits, read
from zoo.errors import InputError, ZooWarning

NOISE = np.random.default_rng(0).normal(size=60).round(2)
LABELS = np.random.default_rng(1).choice(["a", "b"], 60)


def write_text(text, name="new.csv"):
    Path(name).write_text(text)
    return Path(name)


def write_table(**columns):
    return write_text(pl.DataFrame(columns | {"noise": NOISE, "label": LABELS}).write_csv(), "table.csv")


def write_workbook(rows, number_format=None, edit_workbook=lambda workbook, sheet: None):
    with xlsxwriter.Workbook("book.xlsx") as workbook:
        sheet, style = workbook.add_worksheet("data"), workbook.add_format({"num_format": number_format or "General"})
        for index, row in enumerate(rows):
            sheet.write(index, 0, row[0], style)
            sheet.write_row(index, 1, row[1:])
        edit_workbook(workbook, sheet)
    return Path("book.xlsx")


def decode_column(schema, source, index=0):
    column = schema.columns[index]
    return (encode_inputs(schema, source).x[:, index].astype(float) * column.scale + column.mean).tolist()


def test_a_percentage_is_the_same_in_a_workbook_and_in_text(load_dataset):
    workbook = write_workbook([("discount", "noise"), (0.05, 0), (0.4, 0)], "0%")
    text = write_text("discount,noise\n5%,0\n40%,0\n")
    percentages = load_dataset(write_table(discount=[f"{value}%" for value in range(60)])).schema
    assert decode_column(percentages, workbook) == decode_column(percentages, text) == pytest.approx([5, 40])
    with pytest.raises(InputError, match="may be a fraction"):
        encode_inputs(percentages, pl.DataFrame({"discount": [0.05, 0.4], "noise": [0, 0]}))
    fractions = load_dataset(write_table(discount=np.arange(60) / 100)).schema
    assert decode_column(fractions, workbook) == decode_column(fractions, text) == pytest.approx([0.05, 0.4])


def test_merged_cells_hold_for_all_their_rows_and_a_hidden_sheet_is_skipped(load_dataset):
    def edit_workbook(workbook, sheet):
        sheet.merge_range("A2:A31", "north")
        sheet.merge_range("A32:A61", "south")
        hidden = workbook.add_worksheet("old")
        hidden.write_row(0, 0, ["region", "y"])
        hidden.write_column(1, 1, range(400))
        hidden.hide()

    dataset = load_dataset(
        write_workbook([("region", "y"), *((None, value) for value in NOISE)], edit_workbook=edit_workbook)
    )
    assert dataset.schema.columns[0].categories == ("north", "south")


@pytest.mark.parametrize("cell", ["Z1048576", "XFD1048576", "XFD9"])
def test_an_isolated_cell_is_named_and_ignored(load_dataset, cell):
    path = write_workbook(
        [("x", "label"), *zip(NOISE, LABELS, strict=True)], edit_workbook=lambda _, sheet: sheet.write(cell, "x")
    )
    assert "60 rows" in (description := load_dataset(path).describe())
    assert f"cell {cell}" in description


def test_one_instant_has_one_encoding(load_dataset):
    times = pl.Series([datetime.datetime(2024, 1, 1) + datetime.timedelta(hours=37 * step) for step in range(60)])
    tokyo = times.dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")
    schema = load_dataset(pl.DataFrame({"at": tokyo, "label": LABELS})).schema
    forms = [
        pl.DataFrame({"at": tokyo[:1]}),
        pd.DataFrame({"at": pd.to_datetime(["2023-12-31 19:00"]).tz_localize("America/New_York")}),
        write_text("at\n2024-01-01T09:00:00+09:00\n"),
    ]
    expected = encode_inputs(schema, pl.DataFrame({"at": times[:1]})).x
    for form in forms:
        np.testing.assert_allclose(encode_inputs(schema, form).x, expected, atol=1e-6)


def test_an_index_of_dates_is_a_column_and_a_stored_row_index_is_not(load_dataset):
    frame = pd.DataFrame({"noise": NOISE, "label": LABELS}, index=pd.date_range("2020-01-01", periods=60, name="day"))
    assert load_dataset(frame).schema.list_input_names() == ["day", "noise"]
    pl.DataFrame({"noise": NOISE, "label": sorted(LABELS), "__index_level_0__": range(0, 180, 3)}).write_parquet("a.pq")
    assert load_dataset("a.pq").schema.list_input_names() == ["noise"]


def test_a_duration_is_seconds_in_every_form(load_dataset):
    durations = [datetime.timedelta(minutes=17 * step) for step in range(60)]
    schema = load_dataset(pl.DataFrame({"lasts": durations, "tags": [[1]] * 60, "label": LABELS})).schema
    assert schema.ignored == ("tags",)
    forms = [
        pd.DataFrame({"lasts": pd.to_timedelta([170], "min")}),
        write_workbook([("lasts",), (170 / 1440,)], "[h]:mm"),
        *(pl.DataFrame({"lasts": [text]}) for text in ("2h 50m", "0 days 02:50:00")),
    ]
    assert [decode_column(schema, form)[0] for form in forms] == pytest.approx([10_200] * 4)
    assert load_dataset(write_table(lasts=[f"{step}h {step}m" for step in range(60)])).schema.reading.units == {
        "lasts": "seconds"
    }


def test_a_clock_time_is_a_time_of_day(load_dataset):
    schema = load_dataset(write_table(leaves=[f"{step % 24:02}:{step:02}" for step in range(60)])).schema
    forms = [write_text("leaves,noise\n10:20 PM,0\n"), pl.DataFrame({"leaves": [datetime.time(22, 20)], "noise": [0]})]
    assert [decode_column(schema, form)[0] for form in forms] == pytest.approx([22 + 1 / 3] * 2)


def test_birthdays_with_two_digit_years_lie_in_the_past(load_dataset):
    schema = load_dataset(write_table(born=[f"25/03/{(45 + step) % 100:02}" for step in range(60)])).schema
    expected = (datetime.date(1955, 3, 25) - datetime.date(1970, 1, 1)).days
    assert decode_column(schema, write_text("born,noise\n25/03/55,0\n1955-03-25,0\n")) == pytest.approx([expected] * 2)


def test_a_code_matches_without_its_leading_zeros(load_dataset):
    schema = load_dataset(write_table(zip=["00501", "90210"] * 30), categorical=["zip"]).schema
    assert encode_inputs(schema, pl.DataFrame({"zip": [501], "noise": [0]})).x[0, :2].tolist() == [1, 0]


def test_another_columns_list_does_not_decide_the_decimal_mark(load_dataset):
    path = write_table(price=[f"2,{900 + step}" for step in range(60)], sizes=["1,4", "2,5"] * 30)
    assert decode_column(load_dataset(path).schema, path)[0] == pytest.approx(2900)
    pl.read_csv(path).drop("noise").write_csv(path)  # which proved the decimal point
    with pytest.raises(InputError, match="column 'price'"):
        load_dataset(path)


def test_a_neighbor_never_changes_a_cells_value(load_dataset):
    schema = load_dataset(
        write_table(price=NOISE * 1000 + 0.5, sold=[f"{day % 28 + 1}/01/2021" for day in range(60)])
    ).schema
    row = '"1,234",02/03/2021,0\n'
    assert decode_column(schema, write_text(f"price,sold,noise\n{row}")) == pytest.approx([1234])
    for neighbor, message in (('"1,5",02/03/2021,0', "decimal comma"), ("1,02/25/2021,0", "not a date as in training")):
        with pytest.raises(InputError, match=message):
            encode_inputs(schema, write_text(f"price,sold,noise\n{row}{neighbor}\n"))


def test_numeric_reads_text_as_missing_and_counts_it(load_dataset):
    path = write_table(area=["2100 - 2850", *map(str, range(500, 1090, 10))])
    with pytest.raises(InputError, match="--numeric"):
        load_dataset(path)
    assert "area: 1 cell of text read as missing" in load_dataset(path, numeric=["area"]).describe()


@pytest.mark.parametrize(("value", "is_code"), [(-9999999, True), (999, True), (1e6, False), (12345, False)])
def test_only_a_missing_value_code_is_imputed(load_dataset, value, is_code):
    schema = load_dataset(write_table(age=np.r_[value, value, np.arange(20.5, 78)])).schema
    expected = [schema.columns[0].fill if is_code else value, 5e6]
    assert decode_column(schema, write_text(f"age,noise\n{value},0\n5000000,0\n")) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("first", [20, 0])
def test_consecutive_measurements_are_no_id(load_dataset, first):
    frame = pl.DataFrame(
        {"temperature": range(first, first + 60), "noise": NOISE, "y": np.arange(60) + 3 * NOISE[::-1]}
    )
    assert load_dataset(frame).schema.list_input_names() == ["temperature", "noise"]


def test_an_empty_column_is_reported_and_a_row_without_cells_is_marked(load_dataset):
    schema = load_dataset(write_table(city=["Oslo", "Lima"] * 30)).schema
    with pytest.warns(ZooWarning, match="city is empty throughout"):
        examples = encode_inputs(schema, write_text("city,noise,price\n,-,$\n,1,2\n,2,3\n"))
    assert examples.is_blank.tolist() == [True, False, False]


def test_an_archive_with_another_suffix_is_named_as_one():
    with zipfile.ZipFile("table.csv", "w") as archive:
        archive.writestr("Index/Document.iwa", bytes(100))
    with pytest.raises(InputError, match="is an archive"):
        read("table.csv")


def test_an_oversized_gzip_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    Path("table.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 10_000))
    with pytest.raises(InputError, match="unpacked"):
        read("table.csv.gz")


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("price", [999, *range(20, 79)], ()),
        ("plan", [9.99, 19.99, 99.99, 999.99] * 15, ()),
        ("rain", [-9999, -1, *range(0, 5800, 100)], (-9999,)),
        ("depth", pl.Series([-999.9, *NOISE[1:]], dtype=pl.Float32), (-999.9,)),
    ],
)
def test_a_code_is_told_from_a_real_value(load_dataset, name, values, expected):
    frame = pl.DataFrame({name: values, "label": LABELS})
    schema = load_dataset(pl.concat([frame, frame])).schema
    assert schema.reading.missing_codes.get(name, ()) == pytest.approx(expected)
    for code in expected:
        assert decode_column(schema, pl.DataFrame({name: [code]})) == pytest.approx([schema.columns[0].fill])


@pytest.mark.parametrize(
    ("name", "first", "y", "is_id"),
    [
        ("temperature", 0, ["cold"] * 30 + ["hot"] * 30, False),
        ("atomic number", 1, NOISE, False),
        ("n", 0, np.arange(60) ** 2 / 7, False),
        ("n", 0, np.sort(NOISE), True),
        ("invoice", 10_001, sorted(LABELS), True),
    ],
)
def test_a_counter_is_an_id_only_if_it_measures_nothing(load_dataset, name, first, y, is_id):
    frame = pl.DataFrame({name: range(first, first + 60), "noise": NOISE, "y": y})
    assert load_dataset(frame).schema.ignored == ((name,) if is_id else ())


def test_a_neighbor_never_changes_the_decimal_mark_of_a_typed_column(load_dataset):
    schema = load_dataset(pl.DataFrame({"price": NOISE, "label": LABELS})).schema
    assert decode_column(schema, pl.DataFrame({"price": ["1.234"]})) == pytest.approx([1.234])
    with pytest.raises(InputError, match="decimal comma"):
        encode_inputs(schema, pl.DataFrame({"price": ["1.234", "1,5"]}))


def test_a_decimal_object_is_a_number_whatever_the_decimal_mark(load_dataset):
    schema = load_dataset(write_table(price=[f"{step},5" for step in range(60)])).schema
    frame = pd.DataFrame({"price": [decimal.Decimal("1.234")], "noise": [0]})
    assert decode_column(schema, frame) == pytest.approx([1.234], abs=1e-4)


def test_booleans_match_ones_and_zeros(load_dataset):
    booleans, integers = (pl.DataFrame({"flag": flags * 30, "label": LABELS}) for flags in ([True, False], [1, 0]))
    for training in (booleans, integers):
        schema = load_dataset(training).schema
        np.testing.assert_array_equal(encode_inputs(schema, booleans).x, encode_inputs(schema, integers).x)


def test_a_column_of_dates_that_is_empty_is_ignored(load_dataset):
    frame = pl.DataFrame({"sold": pl.Series([None] * 60, dtype=pl.Date), "noise": NOISE, "label": LABELS})
    assert load_dataset(frame).schema.ignored == ("sold",)


@pytest.mark.parametrize(
    ("training", "cell", "message"),
    [
        (NOISE, 10**400, "too large"),
        (NOISE, [1, 2], "holds lists"),
        ([f"{step % 24}:{step:02}" for step in range(60)], "25:99", "not a time of day"),
    ],
    ids=["overflow", "list", "time"],
)
def test_an_invalid_cell_is_rejected(load_dataset, training, cell, message):
    schema = load_dataset(pl.DataFrame({"value": training, "label": LABELS})).schema
    with pytest.raises(InputError, match=message):
        encode_inputs(schema, pd.DataFrame({"value": [cell]}, dtype=object))


def test_durations_with_and_without_hours_are_rejected(load_dataset):
    with pytest.raises(InputError, match="minutes and seconds"):
        load_dataset(write_table(lasts=[f"{'1:' * (step % 2)}{step:02}:30" for step in range(60)]))


def test_birthdays_of_one_decade_lie_in_the_past(load_dataset):
    schema = load_dataset(write_table(born=[f"25/03/{30 + step % 10}" for step in range(60)])).schema
    expected = (datetime.date(1935, 3, 25) - datetime.date(1970, 1, 1)).days
    assert decode_column(schema, write_text("born,noise\n25/03/35,0\n")) == pytest.approx([expected])


def test_a_schema_of_format_2_keeps_its_century_and_its_exact_fill_value(load_dataset):
    schema = load_dataset(write_table(sold=[f"25/03/{step:02}" for step in range(60)])).schema
    schema = msgspec.structs.replace(schema, reading=InputFormat(dates=schema.reading.dates))
    path, noise = write_text("sold,noise\n25/03/69,\n25/03/70,\n"), schema.columns[-1]
    expected = [(datetime.date(year, 3, 25) - datetime.date(1970, 1, 1)).days for year in (2069, 1970)]
    assert decode_column(schema, path) == pytest.approx(expected, abs=0.01)
    assert encode_inputs(schema, path).x[0, -1] == np.float32((noise.fill - noise.mean) / noise.scale)


def test_a_legacy_read_ignores_the_index_and_parses_float32_as_text():
    frame = pd.DataFrame({"noise": NOISE.astype(np.float32), "label": LABELS}, pd.date_range("2020", periods=60))
    columns = read(frame, is_legacy=True).parts["train"].inputs.raw.columns
    assert list(columns) == ["noise"]
    assert columns["noise"].numbers.tolist() == NOISE.tolist()
