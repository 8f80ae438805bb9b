"""Text is decoded correctly, or refused with a message that names --encoding."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from symdis.cli import app
from symdis.io.tables import read_table


def build_csv(name, levels):
    numbers = np.random.default_rng(0).normal(3, 3, (40, 2))
    rows = (f"{x:.2f},{y:.2f},{levels[index % len(levels)]}" for index, (x, y) in enumerate(numbers))
    return "\n".join([f"{name},b,city", *rows])


@pytest.mark.parametrize(
    ("encoding", "levels"),
    [
        ("cp1251", ["Москва", "Казань"]),
        ("koi8_r", ["Москва", "Казань"]),
        ("cp1253", ["Αθήνα", "Λάρισα"]),
        ("cp1256", ["القاهرة", "الرياض"]),
        ("shift_jis", ["東京", "大阪"]),
        ("gbk", ["北京", "上海"]),
        ("cp949", ["서울", "부산"]),
    ],
)
def test_non_latin_text_is_rejected_until_its_encoding_is_given(read, encoding, levels):
    content = build_csv("a", levels).encode(encoding)
    with pytest.raises(ValueError, match="give its --encoding, such as"):
        read(content)
    assert read(content, encoding=encoding).frame["city"].tolist()[:2] == levels


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("Größe", ["north", "south"]),
        ("temperature (°C)", ["north", "south"]),
        ("µg/L", ["north", "south"]),
        ("€", ["north", "south"]),
        ("a", ["Köln", "München", "Gießen"]),
        ("a", ["Sí", "No"]),
        ("âge", ["Orléans", "Besançon", "Sète"]),
        ("a", ["São Paulo", "Goiânia"]),
        ("a", [*["Paris"] * 39, "Nîmes"]),
    ],
)
def test_windows_1252_is_read(read, name, levels):
    frame = read(build_csv(name, levels).encode("cp1252")).frame
    assert frame.columns[0] == name
    assert frame["city"].tolist()[: len(levels)] == levels


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.text("aéÃ©ß€±—\x1b日п😀", max_size=12), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
def test_any_unicode_text_survives_decoding(tmp_path_factory, letters, encoding):
    path = tmp_path_factory.getbasetemp() / "letters.csv"
    path.write_bytes(f"{letters}é.,charset=koi8-r\n1,2\n3,5\n".encode(encoding))
    assert read_table(path).cells.column_names[0] == f"{letters}é."


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", build_csv("a", ["Köln", "Gießen"])),
        ("t.jsonl", '{"city": "Köln", "size": 1}\n{"city": "Bonn", "size": 2}\n'),
        ("t.arff", "@relation r\n@attribute city string\n@data\nKöln\nBonn\n"),
    ],
    ids=["csv", "jsonl", "arff"],
)
def test_guessed_windows_1252_is_a_warning_that_names_the_option(read, name, text):
    table = read(text.encode("cp1252"), name)
    assert table.notes == table.skipped == ("Read as Windows-1252. If letters look wrong, give --encoding.",)
    assert read(text.encode("cp1252"), name, encoding="cp1252").notes == ()


def test_guessed_windows_1252_is_reported_with_quiet(tmp_path):
    path = tmp_path / "cities.csv"
    path.write_bytes(build_csv("a", ["Köln", "Gießen"]).encode("cp1252"))
    options = ["-k", "2", "--generations", "1", "-o", str(tmp_path / "out"), "--quiet"]
    result = CliRunner().invoke(app, ["cluster", str(path), *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert result.stderr.count("Windows-1252") == result.stderr.count("--encoding") == 1
