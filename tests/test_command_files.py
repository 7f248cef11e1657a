"""Files as people save them: the same predictions as the clean file, or a message that names the cause."""

import datetime as dt
import gzip
import io
import json
import unicodedata

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from command_support import QUICK, as_csv, command, houses, write

import stagewise
from stagewise.cli.reading import grid, source
from stagewise.cli.reading.choices import Choices
from stagewise.cli.reading.numbers import both_values
from stagewise.cli.reading.times import SECOND, read_moment

ROWS = list(houses())
CLEAN = as_csv(ROWS)
HEADER, BODY = CLEAN.split("\n", 1)
NUMBERS = ("area", "balance", "rate", "price")


def european(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def as_xlsx(title=False):
    book, content = openpyxl.Workbook(), io.BytesIO()
    sheet = book.active
    if title:
        sheet.append(["Read me first"])
        sheet = book.create_sheet("Data")
        sheet.append([None, "Sales"])
        sheet.append([])
    for cells in [ROWS[0], *(row.values() for row in ROWS)]:
        sheet.append([None] * title + list(cells))
    book.save(content)
    return content.getvalue()


def as_parquet():
    pa.parquet.write_table(pa.Table.from_pylist(ROWS), content := io.BytesIO())
    return content.getvalue()


def as_json_lines():
    return "".join(json.dumps(row, default=str) + "\n" for row in ROWS)


FORMS = {
    "decimal commas": lambda: as_csv(ROWS, ";", **dict.fromkeys(NUMBERS, lambda each: str(each).replace(".", ","))),
    "thousands points": lambda: as_csv(ROWS, ";", **dict.fromkeys(NUMBERS, european)),
    "thousands commas": lambda: as_csv(ROWS, **dict.fromkeys(NUMBERS, "{:,}".format)),
    "currency": lambda: as_csv(ROWS, price="${:,}".format, balance=lambda x: f"(€{-x})" if x < 0 else f"€{x}"),
    "percent": lambda: as_csv(ROWS, rate="{:.1%}".format),
    "units": lambda: as_csv(ROWS, area="{} m²".format),
    "tabs": lambda: as_csv(ROWS, "\t"),
    "utf-8 with a mark": lambda: CLEAN.encode("utf-8-sig"),
    "utf-16": lambda: as_csv(ROWS, "\t", line_end="\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda: CLEAN.encode("utf-16-be"),
    "windows-1252": lambda: CLEAN.encode("cp1252"),
    "separate accents": lambda: unicodedata.normalize("NFD", CLEAN),
    "no-break spaces": lambda: CLEAN.replace(" ", "\u00a0"),
    "old line ends": lambda: as_csv(ROWS, line_end="\r"),
    "mixed line ends": lambda: CLEAN.replace("\n", "\r\n", 30),
    "title": lambda: f'price,,,,,,,,\n"Made on\nMonday",2024\n\n{CLEAN}',
    "plain title": lambda: f"Sales report\n\n{CLEAN}",
    "separator line": lambda: "sep=;\n" + as_csv(ROWS, ";"),
    "empty rows": lambda: CLEAN.replace("\n", "\n\n,,,,,,,,\n  \n", 3) + ",,,,,,,,\n",
    "footer": lambda: f"{CLEAN}Total,,,12345.5,,,,,99\n\nSource: our books\n",
    "row of units": lambda: f"{HEADER}\n,,,m²,(EUR),-,,,$\n{BODY}",
    "joined files": lambda: as_csv(ROWS[:30]) + as_csv(ROWS[30:]),
    "delimiter after each row": lambda: f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "spaces": lambda: as_csv(
        [{f" {key} ": x for key, x in row.items()} for row in ROWS],
        gap=" ",
        **{f" {key} ": " {} ".format for key in ROWS[0]},
    ),
    "header case": lambda: f"{HEADER.upper()}\n{BODY}",
    "gaps as N/A": lambda: as_csv(ROWS, gap="N/A"),
    "gaps as dashes": lambda: as_csv(ROWS, gap="-"),
    "gaps as None": lambda: as_csv(ROWS, gap="None"),
    "yes and no": lambda: as_csv(ROWS, member=lambda each: "Yes" if each else "no"),
    "ones and zeros": lambda: as_csv(ROWS, member=int),
    "day first": lambda: as_csv(ROWS, built="{:%d/%m/%Y}".format),
    "month first": lambda: as_csv(ROWS, built=lambda day: f"{day.month}/{day.day}/{day:%y} 12:00 AM"),
    "SAS": lambda: as_csv(ROWS, built=lambda day: f"{day:%d%b%Y}:00:00:00".upper()),
    "Oracle": lambda: as_csv(ROWS, built=lambda day: f"{day:%d-%b-%y}".upper() + " 12.00.00.000 AM" * (day.day % 2)),
    "month names": lambda: as_csv(ROWS, built="{:%B %d, %Y}".format),
    "gzip": lambda: gzip.compress(CLEAN.encode("cp1252")),
    "parquet": as_parquet,
    "json lines": as_json_lines,
    "json array with a mark": lambda: json.dumps(ROWS, default=str, indent=1).encode("utf-8-sig"),
    "xlsx": as_xlsx,
    "xlsx with a title": lambda: as_xlsx(title=True),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    fitted = command("fit", write(folder / "clean.csv", CLEAN), "--target", "price", "-o", folder / "m.sgw", *QUICK)
    assert fitted.code == 0, fitted.err
    return folder / "m.sgw"


@pytest.fixture(scope="module")
def expected():
    """From the library, on Python's own values."""
    X = [{name: cell for name, cell in row.items() if name != "price"} for row in ROWS]
    reference = stagewise.GBMRegressor(n_estimators=8, min_samples_leaf=3).fit(X, [row["price"] for row in ROWS])
    assert reference.feature_importances_.all()
    return reference.predict(X).tolist()


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(source, "_MOST_ROWS_AT_ONCE", 8)
    monkeypatch.setattr(grid, "_HEAD_CELLS", 1)


def predict(model, content, *options):
    return command("predict", model, "-", *options, stdin=content.encode() if isinstance(content, str) else content)


def inspect(content, *options):
    outcome = command("inspect", "-", "--json", *options, stdin=content.encode())
    return {each["name"]: each for each in json.loads(outcome.out)["columns"]}


def fit(tmp_path, content, *options):
    return command("fit", write(tmp_path / "data.csv", content), "-t", "price", "-o", tmp_path / "m", *QUICK, *options)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_fits_and_predicts_like_the_clean_file(form, model, expected, tmp_path):
    fitted = fit(tmp_path, FORMS[form]())
    assert fitted.code == 0, fitted.err
    assert command("predict", model, tmp_path / "data.csv").column() == expected
    assert predict(tmp_path / "m", CLEAN).column() == expected


@pytest.mark.parametrize("form", ["thousands points", "day first", "empty rows", "footer", "mixed line ends"])
def test_small_batches_change_nothing(form, model, expected, small_batches):
    assert predict(model, FORMS[form]()).column() == expected


def test_the_careful_reader_takes_over_in_the_middle(model, expected):
    n_copies = 2000  # so that DuckDB delivers rows before it meets the late ones
    late = as_csv(ROWS, gap="n/a").split("\n", 1)[1]
    assert predict(model, f"{HEADER}\n{BODY * n_copies}{late},,,,,,,,\n{BODY}").column() == expected * (n_copies + 2)


def test_a_regular_file_is_read_by_duckdb_alone(model, expected, monkeypatch):
    monkeypatch.delattr(grid.Grid, "_batches_from")
    for form in ("decimal commas", "plain title", "gaps as N/A", "delimiter after each row", "utf-8 with a mark"):
        assert predict(model, FORMS[form]()).column() == expected


def test_one_row_is_read_like_many(model, expected):
    for number in range(12):
        assert predict(model, as_csv([ROWS[number]], rate="{:.1%}".format)).column() == [expected[number]]


def test_codes_stay_labels_and_namibia_is_no_gap(model, expected):
    schema = stagewise.load(model).schema_
    assert schema["zip"].labels == ("00501", "01234", "90210")
    assert schema["country"].labels == ("DK", "NA", "US")
    stripped = predict(model, as_csv(ROWS, zip=int))
    assert stripped.column() == expected
    assert "leading zeros" in stripped.err


def test_a_late_leading_zero_makes_a_column_of_codes():
    assert (
        inspect("code,x\n" + "".join(f"{n},1\n" for n in range(10_000, 40_000)) + "01234,1\n")["code"]["kind"]
        == "category"
    )


def test_what_is_a_gap_among_labels():
    columns = inspect("plan,garage,sign,tier\nbasic,NA,+,None\nNA,brick,-,gold\npro,,+,gold\n")
    assert {name: each["missing"] for name, each in columns.items()} == {"plan": 1, "garage": 1, "sign": 0, "tier": 0}
    assert inspect("plan,x\nbasic,1\nNA,2\n", "--not-missing", "NA")["plan"]["missing"] == 0


def test_ambiguous_dates_are_refused_until_something_settles_them(model, tmp_path):
    rows = [row | {"built": row["built"].replace(day=1 + row["built"].day % 12)} for row in ROWS]
    vague, right = as_csv(rows, built="{:%d/%m/%Y}".format), predict(model, as_csv(rows)).column()
    fit(tmp_path, vague).failed(3, "data.csv, line ", "'built'", "--date-order")
    predict(model, vague).failed(3, "standard input", "--date-order")
    assert predict(model, vague, "--date-order", "dmy").column() == right
    assert predict(model, vague, "--date-order", "mdy").column() != right
    assert fit(tmp_path, vague, "--date-order", "dmy").code == 0
    remembered = predict(tmp_path / "m", vague)
    assert remembered.column() == predict(tmp_path / "m", as_csv(rows)).column()
    assert "day first" in remembered.err


def test_a_later_batch_settles_the_order_of_dates(model, small_batches):
    rows = sorted(ROWS, key=lambda row: row["built"].day)
    assert predict(model, as_csv(rows, built="{:%m/%d/%Y}".format)).column() == predict(model, as_csv(rows)).column()


def test_ambiguous_numbers_are_refused_until_something_settles_them(tmp_path):
    vague = "amount,price\n" + "".join(f'"{n},234",{n * 7}\n' for n in range(1, 30))
    fit(tmp_path, vague).failed(3, "data.csv, line 2", "'amount'", "1,234", "--decimal")
    assert inspect(vague, "--decimal", "point")["amount"]["detail"] == "1234 to 29234"
    assert inspect(vague, "--decimal", ",")["amount"]["detail"].startswith("1.234 to 29.234")
    assert inspect("a;b\n1.234;2\n")["a"]["kind"] == "unclear"
    assert inspect("a;b\n1.234;2,5\n")["a"]["detail"].startswith("1234 to")
    assert inspect("a,b\n1.234,2\n")["a"]["detail"] == "1.234 to 1.234"
    assert "--decimal" in inspect("a;b\n1,5;1\n2,5;1\n3.5;1\n")["a"]["detail"]


def test_percent_signs_follow_the_scale_of_the_training_data(tmp_path):
    points = as_csv(ROWS, rate=lambda rate: f"{rate * 100:.1f}")
    for training, later in ((points, FORMS["percent"]()), (FORMS["percent"](), points)):
        fit(tmp_path, training)
        outcome = predict(tmp_path / "m", later)
        assert outcome.column() == predict(tmp_path / "m", training).column()
        assert "--percent" in outcome.err


def test_a_stray_word_is_named_with_its_line_and_its_cures(model, tmp_path):
    def with_area(cell):
        return "Title\n\n" + as_csv([*ROWS[:40], ROWS[40] | {"area": cell}, *ROWS[41:]])

    dirty, right = with_area("pending"), predict(model, with_area(None)).column()
    fit(tmp_path, dirty).failed(3, "data.csv, line 44", "'area'", "--missing pending", "--categorical area")
    predict(model, dirty).failed(3, "line 44", "'pending'", "--number area")
    assert predict(model, dirty, "--missing", "pending").column() == right
    forgiven = predict(model, dirty, "--number", "area")
    assert forgiven.column() == right
    assert "1 value as missing" in forgiven.err
    assert predict(model, dirty, "--skip-lines", "44").column() == right[:40] + right[41:]
    assert fit(tmp_path, dirty, "--missing", "pending").code == 0
    assert predict(tmp_path / "m", dirty).code == 0


def test_few_numbers_beside_a_common_word_are_labels():
    assert inspect("children,x\n" + "0,1\n1,1\n2,1\n3+,1\n" * 10)["children"]["kind"] == "category"


@pytest.mark.parametrize("extra", [",7", ",", ",,,7"])
def test_a_row_with_too_many_fields(extra, model, expected, tmp_path):
    lines = CLEAN.splitlines()
    lines[50] += extra
    long = "\n".join(lines)
    fit(tmp_path, long).failed(3, "data.csv, line 51", "--long-rows")
    assert predict(model, long, "--long-rows", "cut").column() == expected
    skipped = predict(model, long, "--long-rows", "skip")
    assert skipped.column() == expected[:49] + expected[50:]
    assert "line 51" in skipped.err


def test_a_short_row_is_filled_and_named(model, expected):
    lines = CLEAN.splitlines()
    lines[9] = lines[9].rpartition(",")[0]
    outcome = predict(model, "\n".join(lines))
    assert outcome.column() == expected
    assert "line 10" in outcome.err


def test_an_open_quote_does_not_swallow_rows(tmp_path):
    fit(tmp_path, 'price,note\n1,a\n2,"b\n3,c\n4,d\n').failed(3, "line 3", "--no-quotes")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (HEADER.encode(), "no rows"),
        (bytes(range(256)) * 4, "not a table"),
        (gzip.compress(CLEAN.encode())[:200], "unpacked"),
        (b"PAR1\x15\x00broken", "Parquet"),
        (b"PK\x03\x04broken", "workbook"),
        (b'{"price": 1, "a": 2}\n{"price": 2, "a"\n', "JSON"),
        (b"a,a,price\n1,2,3\n", "columns 1 and 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_named(content, words, tmp_path):
    fit(tmp_path, content).failed(3, "data.csv", words)


def test_an_encoding_can_be_given(tmp_path):
    path = write(tmp_path / "data.csv", "город,x\nШл,1\n".encode("cp1251"))
    assert command("inspect", path, "--json", "--encoding", "cp1251").json["columns"][0]["name"] == "город"
    command("inspect", path, "--encoding", "utf-8").failed(3, "line 1", "--encoding")
    command("inspect", path, "--encoding", "runes").failed(2, "runes")
    command("inspect", path, "--sheet", "one").failed(2, "--sheet")


def test_a_pattern_joins_files_of_different_forms(model, expected, tmp_path):
    write(tmp_path / "part1.csv", as_csv(ROWS[:25]))
    write(tmp_path / "part2.csv", as_csv([dict(reversed(row.items())) for row in ROWS[25:]], ";", area=european))
    assert command("predict", model, tmp_path / "part*.csv").column() == expected
    command("fit", tmp_path / "part*.csv", "-t", "price", "-o", tmp_path / "m", *QUICK)
    assert predict(tmp_path / "m", CLEAN).column() == expected


@pytest.mark.parametrize("form", ["tabs", "parquet", "json lines"])
def test_paths_stay_text(form, model, expected, tmp_path):
    (folder := tmp_path / "area=7").mkdir()
    write(folder / "it's a1.csv", "wrong\n")
    assert command("predict", model, write(folder / "it's a[1].csv", FORMS[form]())).column() == expected
    assert command("predict", model, write(folder / "');--*.gz", FORMS[form]())).column() == expected


def test_names_stay_text(tmp_path):
    names = ['a"; DROP', "it's", "$.b/~0", "*", "[bold]温度", "x", "X"]
    rows = [{name: n * at % 11 for at, name in enumerate(names, 2)} | {"price": n} for n in range(30)]
    for content in (as_csv(rows), "".join(json.dumps(row) + "\n" for row in rows)):
        assert "[bold]温度" in fit(tmp_path, content).out
        assert stagewise.load(tmp_path / "m").feature_names_in_.tolist() == names
        assert predict(tmp_path / "m", content, "--keep", "X").column("X") == [row["X"] for row in rows]


def test_duckdb_neither_installs_nor_loads_extensions():
    with source.Desk(Choices()) as desk:
        for verb in ("install", "load"):
            assert desk.query(f"SELECT current_setting('auto{verb}_known_extensions')").fetchall() == [(False,)]


def test_ctrl_c_inside_a_query_ends_the_command_quietly(model, monkeypatch):
    def interrupted(*_):
        raise RuntimeError("Query interrupted")

    monkeypatch.setattr(source.Desk, "query", interrupted)
    assert predict(model, CLEAN) == (130, "", "")


def test_huge_integers_stay_apart(tmp_path):
    content = as_csv({"tick": 2**60 + n, "price": 100.5 * (n >= 30)} for n in range(60))
    fit(tmp_path, content)
    predictions = predict(tmp_path / "m", content).column()
    assert predictions[29] < predictions[30]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,234", (1234, 1.234)),
        ("0,234", (None, 0.234)),
        ("1.234,5 €", (None, 1234.5)),
        ("1\u00a0234,5", (None, 1234.5)),
        ("1'234.5", (1234.5, None)),
        ("12,34,567", (1234567, None)),
        ("-$1,200.50", (-1200.5, None)),
        ("$(15)", (-15, -15)),
        ("15-", (-15, -15)),
        ("\u221215", (-15, -15)),
        ("1,5E+03", (None, 1500)),
        ("$ -", (0, 0)),
        *((text, (None, None)) for text in ("1,23,4", "(15", "--1", "12A", "1 2", "10²", "1-2")),
    ],
)
def test_spellings_of_numbers(text, values):
    assert both_values(text) == values


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-04 15:30",
        "2024/3/4 3:30:00 PM",
        "2024-03-04T17:30:00.000+02:00",
        "04.03.2024 15:30",
        "4-Mar-24 15:30",
        "Mon, 04 Mar 2024 15:30:00 GMT",
        "March 4th, 2024 at 3:30 p.m.",
        "4. März 2024 15:30",
    ],
)
def test_spellings_of_dates(text):
    assert read_moment(text, "dmy") == dt.datetime(2024, 3, 4, 15, 30, tzinfo=dt.UTC).timestamp() * SECOND


@pytest.mark.parametrize(
    "text",
    ["04MAR2024:15:30:00", "4mar24:15:30:00.000", "04-MAR-24 03.30.00.000000000 PM", "04-MAR-2024 16.30.00 +01:00"],
)
def test_timestamps_of_sas_and_oracle(text):
    assert read_moment(text, "mdy") == dt.datetime(2024, 3, 4, 15, 30, tzinfo=dt.UTC).timestamp() * SECOND


def test_a_last_row_of_averages_is_a_footer_unless_its_word_is_a_label(model, expected):
    outcome = predict(model, f"{CLEAN}Average,,,1234.5,0.2,0.15,,,99\nMax,,,2500,50,0.3,,,99\n")
    assert outcome.column() == expected
    assert "'Average' as a footer" in outcome.err
    for above in ("Good,1\nAverage,2\n" * 10, "Good,1\nPoor,2\n"):
        assert inspect(f"rating,x\n{above}Average,7\n")["x"]["detail"] == "1 to 7"
    assert inspect("year,x\n2020,1\n2021,3\nAverage,7\n")["x"]["detail"] == "1 to 3"


def test_row_names_without_a_field_in_the_header(model, expected):
    named = HEADER + "".join(f'\n"{number}",{line}' for number, line in enumerate(BODY.splitlines(), 1))
    refused = predict(model, named)
    refused.failed(3, "line 2", "--long-rows names")
    assert "--long-rows cut" not in refused.err
    assert predict(model, named, "--long-rows", "names").column() == expected
    assert predict(model, CLEAN, "--long-rows", "names").column() == expected
    predict(model, f"{CLEAN}1,{BODY}", "--long-rows", "names").failed(3, "line 82", "10 fields")
