"""Each variant of a file gives the numbers of the clean file, or an error that names the cause."""

import csv
import io
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symdis.data.schema import Schema
from symdis.io.tables import read_table

NAMES = ["bird", "Größe (mm)", "mass", "delta", "note"]
_RNG = np.random.default_rng(0)
VALUES = np.column_stack(
    [_RNG.normal(40, 5, 30).round(1), _RNG.integers(12, 100, 30) * 50.0, _RNG.normal(-25, 1, 30).round(2)]
)
VALUES[[3, 7], 2] = VALUES[5, 0] = np.nan


def build_rows(format_number=lambda value: f"{value:g}", missing="", note="seen, twice"):
    body = [
        [
            f"B{index}",
            *(missing if np.isnan(value) else format_number(value) for value in row),
            note if index % 4 == 1 else "",
        ]
        for index, row in enumerate(VALUES.tolist())
    ]
    return [NAMES, *body]


def build_csv(table=None, sep=",", end="\n", **options):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=sep, lineterminator=end, **options).writerows(table or build_rows())
    return buffer.getvalue()


def insert_rows(index, *extra_rows):
    table = build_rows()
    return [*table[:index], *extra_rows, *table[index:]]


def replace_cell(row, column, cell):
    table = [list(cells) for cells in build_rows()]
    table[row][column] = cell
    return table


def format_german(value):
    return f"{value:,g}".translate(str.maketrans(",.", ".,"))


def build_workbook(**sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, table in sheets.items():
        sheet = book.create_sheet(name)
        for row in table:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def encode_numbers(table):
    schema = Schema.infer(table.frame, numeric_only=True)
    return schema.encode(table.frame)[:, schema.used]


def build_summary_row(label, statistic, values=VALUES):
    return [label, *(f"{value:.2f}" for value in statistic(values, axis=0)), ""]


EQUIVALENT_FILES = {
    "clean": build_csv(),
    "semicolons": build_csv(sep=";"),
    "tabs": build_csv(sep="\t"),
    "bars": build_csv(sep="|"),
    "spaces": build_csv(build_rows(missing="NA", note="x"), sep=" ").replace(" \n", " y\n").replace(" NA", "    NA"),
    "space after each comma": build_csv(build_rows(note="seen")).replace(",", ", "),
    "space before quotes": "".join(
        ", ".join(f'"{cell}"' if "," in cell else cell for cell in row) + "\n" for row in build_rows()
    ),
    "all in quotes": build_csv(quoting=csv.QUOTE_ALL),
    "separator declaration": "sep=;\n" + build_csv(sep=";"),
    "trailing separator": build_csv().replace("\n", ",\n"),
    "trailing separator in the data only": build_csv().replace("\n", ",\n").replace(",\n", "\n", 1),
    "empty cells dropped at the end": re.sub(",+\n", "\n", build_csv()),
    "Windows line ends": build_csv(end="\r\n"),
    "old Mac line ends": build_csv(end="\r"),
    "doubled carriage returns": build_csv(end="\r\r\n"),
    "no final line end": build_csv().rstrip(),
    "byte-order mark": build_csv().encode("utf-8-sig"),
    "UTF-16": build_csv(sep="\t", end="\r\n").encode("utf-16"),
    "Windows-1252": build_csv().encode("cp1252"),
    "decomposed accents": build_csv().replace("ö", "o\u0308"),
    "line break in a cell": build_csv(build_rows(note="seen,\ntwice")),
    "line break in a name": build_csv(replace_cell(0, 1, "Größe\n(mm)")),
    "inch sign": build_csv(build_rows(note="x")).replace(",x", ',5" long'),
    "NUL in a cell": build_csv(replace_cell(2, 4, "a\0b")),
    "title": "Survey of birds\n\n" + build_csv(),
    "padded title": build_csv(insert_rows(0, ["Survey", "", "", "", ""], [""] * 5)),
    "title with commas": "Birds, 2024, north, south, east, west, all\n\n" + build_csv(),
    "export details": build_csv(insert_rows(0, ["Exported:", "2024-01-31"], ["Rows", "30"], [])),
    "comments": "# made by a logger, v2\n" + build_csv(insert_rows(9, ["# restarted"])),
    "group names": build_csv(insert_rows(0, ["", "Body", "Body", "Blood", ""])),
    "units": build_csv(insert_rows(1, ["", "mm", "g", "‰", ""])),
    "units of one dash": build_csv(insert_rows(1, ["", "-", "", "", ""])),
    "empty rows": build_csv(insert_rows(9, [], [""] * 5, [" "])) + ",,,,\n\n",
    "empty first column": build_csv([["", *row] for row in build_rows()]),
    "repeated header": build_csv(insert_rows(9, NAMES)),
    "totals": build_csv(insert_rows(99, build_summary_row("Total", np.nansum), build_summary_row("Mean", np.nanmean))),
    "sums without a label": build_csv(insert_rows(99, ["", "", f"{VALUES[:, 1].sum():g}", "", ""])),
    "subtotals": build_csv(insert_rows(9, build_summary_row("B7 Total", np.nansum, VALUES[:8]))),
    "units without a space": build_csv(build_rows(lambda value: f"{value:g}kg")),
    "source": build_csv() + "Source: field notes, 2024\n",
    "padded source after an empty row": build_csv() + ",,,,\nSource: field notes,,,,\nAll by hand,,,,\n",
    "padded source below a title": "Birds,,,,\n" + build_csv() + "Source: field notes,,,,\n",
    "padded source below totals": build_csv(insert_rows(99, build_summary_row("Total", np.nansum)))
    + "Source: field notes,,,,\n",
    "median": build_csv(insert_rows(99, build_summary_row("Median", np.nanmedian))),
    "decimal commas": build_csv(build_rows(lambda value: f"{value:g}".replace(".", ",")), sep=";"),
    "decimal commas in quotes": build_csv(build_rows(lambda value: f"{value:g}".replace(".", ","))),
    "thousands points": build_csv(build_rows(format_german), sep=";"),
    "thousands commas": build_csv(build_rows(lambda value: f"{value:,g}")),
    "thousands spaces": build_csv(build_rows(lambda value: format_german(value).replace(".", "\u202f")), sep=";"),
    "thousands apostrophes": build_csv(build_rows(lambda value: f"{value:,g}".replace(",", "'"))),
    "exponents": build_csv(build_rows(lambda value: f"{value:+.6E}")),
    "padded numbers": build_csv(build_rows(lambda value: f"{value:9g} ")),
    "typographic minus": build_csv().replace("-", "−"),
    "brackets for minus": build_csv(build_rows(lambda value: f"({-value:g})" if value < 0 else f"{value:g}")),
    "trailing minus": build_csv(build_rows(lambda value: f"{-value:g}-" if value < 0 else f"{value:g}")),
    "currency": build_csv(build_rows(lambda value: f"{'-' * (value < 0)}${abs(value):,.2f}")),
    "units in cells": build_csv(build_rows(lambda value: f"{value:g} mm")),
    "numbers kept as text": build_csv(build_rows(lambda value: f'="{value:g}"')),
    **{
        f"missing as {marker}": build_csv(build_rows(missing=marker))
        for marker in ["NA", "n/a", "NaN", "NULL", "?", "-", ".", ":", "#N/A", "-999"]
    },
    "workbook": build_workbook(a=build_rows(float, None)),
    "workbook of text": build_workbook(a=build_rows()),
    "workbook of German text": build_workbook(a=build_rows(format_german)),
    "workbook with notes": build_workbook(notes=[["Read me"], ["Year", 2024]], a=build_rows(float, None), empty=[]),
    "workbook with a margin": build_workbook(
        a=[[], [None, "Survey"], [], *([None, *row] for row in build_rows(float, None))]
    ),
}


@pytest.mark.parametrize("case", EQUIVALENT_FILES)
def test_file_variants_give_the_clean_result(read, case):
    table = read(EQUIVALENT_FILES[case])
    assert list(table.frame.columns) == NAMES
    np.testing.assert_array_equal(encode_numbers(table), VALUES)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (build_csv(build_rows()[1:]), {}),
        (build_csv(build_rows(format_german)[1:], sep=";"), {}),
        (build_csv(build_rows()[1:]), {"header": 0}),
        (build_csv([["bird", "2001", "2005", "2020", "note"], *build_rows()[1:]]), {"header": 1}),
        (build_csv([["bird", "2001", "2002", "2003", "note"], *build_rows()[1:]]), {}),
        (build_csv([NAMES[1:], *build_rows(note="x")[1:]]), {}),
        (build_csv(replace_cell(0, 0, "птица")).replace("öß", "").encode("cp1251"), {"encoding": "cp1251"}),
        (build_csv(sep=":"), {"separator": ":"}),
        (build_workbook(a=[[1, 2], [3, 4]] * 30, b=build_rows(float, None)), {"sheet": "b"}),
    ],
)
def test_other_headers_and_options(read, content, options):
    np.testing.assert_array_equal(encode_numbers(read(content, **options)), VALUES)


INVALID_FILES = {
    "Row 6, column 'mass': 'heavy' is not a number": build_csv(replace_cell(5, 2, "heavy")),
    "Row 2, column 'mass': '50ish' is not a number": build_csv(replace_cell(1, 2, "50ish")),
    "Row 8, column 'mass': 'heavy'": "Title\n\n" + build_csv(replace_cell(5, 2, "heavy")),
    "Row 6, column 'mass': '3 kg' is not a number": build_workbook(a=replace_cell(5, 2, "3 kg")),
    "Row 6, column 'mass': 'inf' is infinite": build_csv(replace_cell(5, 2, "inf")),
    "Row 2, column 'Größe \\(mm\\)': 'lost'": build_csv([NAMES, ["B", "lost", "lost", "lost", ""], *build_rows()[1:]]),
    "Row 3 has 6 cell": build_csv().replace('"', "", 2),
    "Row 10 has 3 cell": build_csv(insert_rows(9, ["B", "1", "2"])),
    "Row 32 has 2 cell": build_csv() + "B30,4",
    "Row 4 opens a quote": build_csv(build_rows(note="x")).replace("B2,", '"B2,'),
    "Row 3 opens a quote": build_csv(build_rows(note="x")).replace(",x", ',"x', 1),
    "Row 1 mixes words and numbers.*--header": build_csv(replace_cell(1, 2, "heavy")[1:]),
    "Row 2, column 'a': the mark before the last three digits may be.*--decimal": "a;b\n1,250;3\n2,500;4\n",
    "Row 3, column 'a': the mark before the last three digits may be.*--decimal": "a;b\n950;4\n1.250;3\n",
    "Several sheets hold a table: 'a', 'b'": build_workbook(a=build_rows(), b=build_rows()),
    "The workbook is empty": build_workbook(a=[]),
    "damaged or password-protected": build_workbook(a=build_rows())[:900],
    "The file is empty": " \n\n",
    "has no rows of data": build_csv([NAMES]),
    "--encoding": build_csv().replace("Größe", "、").encode("shift_jis"),
    "no table that symdis reads": bytes(range(128)) * 9,
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_or_ambiguous_input_is_reported(read, message):
    with pytest.raises(ValueError, match=message):
        encode_numbers(read(INVALID_FILES[message]))


def test_decimal_option_resolves_an_ambiguous_separator(read):
    content = "a;b\n1,250;3\n2,500;4\n"
    assert read(content, decimal=",").frame["a"].tolist() == [1.25, 2.5]
    assert read(content, decimal=".").frame["a"].tolist() == [1250, 2500]


def test_numeric_workbook_cells_never_have_thousands_separators(read):
    table = read(build_workbook(a=[["a", "b"], [1.125, "2,5"], [3, "3,5"], [2.375, "4,5"]]))
    assert table.frame.to_numpy().tolist() == [[1.125, 2.5], [3, 3.5], [2.375, 4.5]]


def test_vertically_merged_cell_is_repeated_in_its_rows(read):
    book, buffer = openpyxl.load_workbook(io.BytesIO(build_workbook(a=[["a", "b"], [1, 5], [2], [3, 6]]))), io.BytesIO()
    book.active.merge_cells("B2:B3")
    book.save(buffer)
    assert read(buffer.getvalue()).frame["b"].tolist() == [5, 5, 6]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("mass\n39,1\n40,5\n", [[39.1], [40.5]]),
        ("a,b\n39,1\n40,5\n", [[39, 1], [40, 5]]),
        ("39,1\n40,5\n", [[39, 1], [40, 5]]),
        ("0,1\n3.5,1\n4,5\n", [[3.5, 1], [4, 5]]),
        ("a\tb\n1.125\t2.250\n3.500\t4.750\n", [[1.125, 2.25], [3.5, 4.75]]),
        ("a,b\n12%,1\n50%,2\n", [[0.12, 1], [0.5, 2]]),
        ("a,b\n1,2\n,\n3,4\n", [[1, 2], [np.nan, np.nan], [3, 4]]),
        ("a,b\n1,2\n\n3,4\n", [[1, 2], [3, 4]]),
        ("Rows,3\n\na,b\n1,2\n3,4\n5,7\n", [[1, 2], [3, 4], [5, 7]]),
        ("a,b\n-999,2\n-800,4\n", [[-999, 2], [-800, 4]]),
        ("n,a,b\nx,1,2\ny,3,4\nw,5,6\nz,,\n", [[1, 2], [3, 4], [5, 6], [np.nan, np.nan]]),
    ],
)
def test_narrow_tables(read, content, expected):
    np.testing.assert_array_equal(encode_numbers(read(content)), expected)


def test_skipped_rows_and_assumptions_are_reported(read):
    assert read(EQUIVALENT_FILES["clean"]).notes == read(EQUIVALENT_FILES["typographic minus"]).notes == ()
    assert read(EQUIVALENT_FILES["totals"]).notes == ("Skipped as totals, or notes below them: rows 32, 33.",)
    assert read(EQUIVALENT_FILES["empty rows"]).notes == ("Skipped as empty: rows 10, 11, 12.",)
    assert read(EQUIVALENT_FILES["units"]).skipped == ("Skipped as titles, units or notes: row 2.",)
    assert read(EQUIVALENT_FILES["workbook with notes"]).skipped == ()
    assert "Windows-1252" in read(EQUIVALENT_FILES["Windows-1252"]).notes[0]
    assert "Read -999 in column 'delta' as a missing value." in read(EQUIVALENT_FILES["missing as -999"]).notes
    assert "Read sheet 'a'" in read(EQUIVALENT_FILES["workbook with notes"]).notes[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_file_gets_one_message(read, caplog, encoding):
    with pytest.raises(ValueError, match="The file is empty"):
        read("".encode(encoding))
    assert not caplog.records


def test_names_are_made_unique(read):
    assert list(read("a,a,,b\n1,2,3,4\n5,6,7,9\n").frame.columns) == ["a", "a (2)", "column 3", "b"]


def test_non_numeric_value_late_in_a_long_file_is_reported(read):
    lines = [f"{index % 97}.5,{index % 89}" for index in range(30_000)]
    lines[20_001] = "oops,1"
    with pytest.raises(ValueError, match="Row 20003, column 'a': 'oops'"):
        encode_numbers(read("a,b\n" + "\n".join(lines)))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 5), st.sampled_from([",.", ";,", ";.", "\t.", "\t,"]), st.integers(-8, 8))
def test_floats_written_by_pandas_round_trip_exactly(tmp_path_factory, seed, column_count, separators, exponent):
    values = np.random.default_rng(seed).normal(size=(12, column_count)) * 10.0**exponent
    path = tmp_path_factory.getbasetemp() / "written.csv"
    pd.DataFrame(values).add_prefix("x").to_csv(path, sep=separators[0], decimal=separators[1], index=False)
    np.testing.assert_array_equal(read_table(path).frame.to_numpy(), values)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*'\n\n\n,,,;" \t\r#-.%', "1", "25", "a", "NA", "Total", "é"]), max_size=40))
def test_any_text_gives_a_table_or_a_message(tmp_path_factory, parts):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes("".join(parts).encode())
    try:
        table = read_table(path)
    except ValueError as error:
        assert re.search(r"empty|no rows|Row \d+", str(error))
    else:
        assert table.frame.shape == table.cells.shape


def test_a_row_of_data_may_equal_a_header_of_numbers(read):
    assert read("0,1\n1,1\n0,1\n0,0\n", header=1).frame.to_numpy().tolist() == [[1, 1], [0, 1], [0, 0]]
    assert read("400,410\n1,2\n400,410\n3,5\n", header=1).frame.to_numpy().tolist() == [[1, 2], [3, 5]]


def test_a_short_row_that_starts_with_a_number_sign_is_no_comment(read):
    table = read("ticket,hours,note\n#1,2.5,late\n#2,3.5\n#restarted\n# 3 more, 4\n#3,1.5\n#4,6.5,early\n")
    assert table.frame["ticket"].tolist() == ["#1", "#2", "#3", "#4"]


def test_tabs_that_only_align_columns_are_one_separator(read, cases):
    expected = np.loadtxt(cases / "aligned_tabs.txt")
    assert expected.shape == (30, 3)
    np.testing.assert_array_equal(read_table(cases / "aligned_tabs.txt").frame, expected)
    assert read("a\tb\n1\t\t2\n3\t\t5\n").frame.to_dict("list") == {"a": [1, 3], "b": [2, 5]}
    assert read("a\tb\n" + "1\t2\n" * 300 + "3\t\t5\n").frame.iloc[-1].tolist() == [3, 5]


def test_tabs_around_a_missing_value_are_not_collapsed(read):
    np.testing.assert_array_equal(read("a\tb\tc\n1\t\t2\n3\t4\t5\n").frame, [[1, np.nan, 2], [3, 4, 5]])
    with pytest.raises(ValueError, match="Row 4 has 4 cell"):
        read("a\tb\tc\n1\t\t2\n3\t4\t5\n6\t\t7\t8\n9\t1\t2\n")


def test_eurostats_colons_and_flags_are_read(read, cases):
    frame = read_table(cases / "flags_and_colons.tsv").frame
    assert list(frame.columns[1:]) == [str(year) for year in range(2017, 2023)]
    assert (frame.dtypes[1:] == "float64").all()
    np.testing.assert_array_equal(frame.iloc[2, 1:].astype(float), [np.nan, 83, 52, 61, 87, 81])
    frame = read("geo,2019,2020\nAT,1.5 bp,: c\nBE,2.5 e,7\nCZ,3,8 d\n").frame
    np.testing.assert_array_equal(frame[["2019", "2020"]], [[1.5, np.nan], [2.5, 7], [3, 8]])


def test_a_letter_is_no_flag_in_other_files(read):
    with pytest.raises(ValueError, match="Row 4, column 'wait'"):
        encode_numbers(read("wait,b\n1,2\n2,3\n3 d,4\n4,6\n"))


def test_a_code_far_outside_the_longitudes_is_missing(cases):
    table = read_table(cases / "longitude_with_999.csv")
    assert table.frame["lon"].isna().tolist()[:5] == [True] * 4 + [False]
    assert table.notes == ("Read -999 in column 'lon' as a missing value.",)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([-180, 0, 180], [-999]),
        ([0, 500, 90_000], [-999, -9999]),
        ([-3.5, 20.1], [-99.9]),
        ([18, 25, 40, 64, 97], [999]),
        ([1, 2, 3, 4, 5], [99, -99]),
        ([-999, -700, 300, 2500], []),
        ([-99, -60, 45], []),
        ([9, 19, 99], []),
        ([49, 120, 250, 310, 499, 999], []),
    ],
)
def test_a_code_is_missing_only_far_outside_the_other_values(read, values, codes):
    table = read("x,y\n" + "".join(f"{value},1\n" for value in values + codes))
    np.testing.assert_array_equal(table.frame["x"], values + [np.nan] * len(codes))
    assert len(table.notes) == len(codes)


def test_multiple_choice_lists_are_text(read, cases):
    assert read_table(cases / "tick_all_codes.csv").frame["modes_used"].tolist()[:3] == ["1", "2", "1,3"]
    assert read('a,b\n1,"2,4"\n"1,3",3\n').frame.to_numpy().tolist() == [["1", "2,4"], ["1,3", "3"]]
    assert read("a;b\n1,3;0,55\n1,2,4;3\n").frame["a"].tolist() == ["1,3", "1,2,4"]
    assert read('a,b\n"1,3","0,55"\n2,3\n').frame["a"].tolist() == [1.3, 2]


def test_ip_addresses_are_no_numbers_with_thousands_points(cases):
    assert read_table(cases / "misleading_names.csv").frame["ip"].iloc[0] == "192.168.145.172"


def test_a_column_stays_text_on_request(read):
    frame = read("code,x\n012,1\n7,2\nNA,3\n", as_text=["code", "absent"]).frame
    assert frame["code"].fillna("missing").tolist() == ["012", "7", "missing"]


def test_separator_in_a_single_ambiguous_cell_is_not_guessed(read):
    lines = ["0;1\n"] * 3000
    lines[1] = "1,250;1\n"
    with pytest.raises(ValueError, match=r"Row 3, column 'a'.*--decimal"):
        read("a;b\n" + "".join(lines))
    assert read("a;b\n" + "".join(lines) + "0,5;1\n").frame["a"].iloc[1] == 1.25
