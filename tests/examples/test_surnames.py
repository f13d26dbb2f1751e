import unicodedata
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyrnn.examples.common.errors import ExampleError
from pyrnn.examples.data import surnames
from pyrnn.examples.data.surnames import Surname

SAVED_AS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "joined files": lambda text: f"\ufeff{text}\ufeff{text}",
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n\n"),
    "no final newline": str.rstrip,
    "stray spaces": lambda text: text.replace("\n", " \t\n\u00a0 "),
    "upper case": str.upper,
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text),
    "curly apostrophes": lambda text: text.replace("'", "\u2019"),
    "other order": lambda text: "\n".join(reversed(text.splitlines())),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_way_a_file_was_saved_makes_no_difference(names_folder, form):
    clean = surnames.read(names_folder)
    for path in names_folder.iterdir():
        path.write_bytes(SAVED_AS[form](path.read_text(encoding="utf-8")).encode())
    assert surnames.read(names_folder) == clean


def test_file_names_in_any_case_and_stray_files_make_no_difference(names_folder):
    clean = surnames.read(names_folder)
    (names_folder / "Northish.txt").rename(names_folder / "northish.txt")
    (names_folder / "Westish.txt").rename(names_folder / "WESTISH.TXT")
    (names_folder / "._Southish.txt").write_bytes(b"\0\5\x16\7")
    (names_folder / "README.md").write_text("# 3 languages")
    assert surnames.read(names_folder) == clean


def test_repeats_go_but_a_name_keeps_each_of_its_languages(tmp_path):
    (tmp_path / "English.txt").write_text("Lee\nLEE\nDe  Ath\nde ath\n")
    (tmp_path / "Korean.txt").write_text("Lee \n")
    assert surnames.read(tmp_path) == [("de ath", "English"), ("lee", "English"), ("lee", "Korean")]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("Müller\n".encode("cp1252"), "Eastish.txt is not UTF-8"),
        ("Müller\n".encode("utf-16"), "Eastish.txt is not UTF-8"),
        (b"\n \n", "Eastish.txt holds no names"),
        (b"Abel\n\nBaker,Carter\n", "Eastish.txt, line 3: 'Baker,Carter' .* holds ','"),
        (b"Abel\tcommon\n", r"line 1: .* holds '\\t'"),
        (b"1. Abel\n", "line 1: .* holds '1'"),
        (b"Abel\n----\n", "line 2: .* no letters"),
    ],
)
def test_a_file_that_is_not_a_list_of_names_is_refused(names_folder, contents, message):
    (names_folder / "Eastish.txt").write_bytes(contents)
    with pytest.raises(ExampleError, match=message):
        surnames.read(names_folder)


@pytest.mark.parametrize(
    ("path", "message"),
    [("nowhere", "does not exist"), ("Westish.txt", "is not a folder"), ("..", "fewer than two")],
)
def test_a_path_that_is_not_a_folder_of_languages_is_refused(names_folder, path, message):
    with pytest.raises(ExampleError, match=message):
        surnames.read(names_folder / path)


def test_two_files_for_one_language_are_refused(names_folder):
    (names_folder / "westish.TXT").write_text("Abel\n")
    with pytest.raises(ExampleError, match="both Westish"):
        surnames.read(names_folder)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text("aAßẞéÉe\u0301İǅΣς '\u2019-\u200b", max_size=8))
def test_a_normalised_name_is_final_and_ignores_how_accents_are_stored(text):
    name = surnames.normalise("x" + text)
    assert surnames.normalise(name) == name
    for form in "NFC", "NFD":
        assert surnames.normalise(unicodedata.normalize(form, "x" + text)) == name


def test_no_spelling_of_a_name_is_in_two_parts():
    stems = [first + second for first in "bcdfghjk" for second in "lmnpqrst"]
    spellings = ["O'{}e", "O{}e", "O {}é", "o-{}È"]
    everything = [
        Surname(surnames.normalise(spelling.format(stem)), language)
        for stem in stems
        for spelling in spellings
        for language in ("Irish", "English")
    ]
    parts = surnames.split(everything)
    assert sorted(surname for part in parts for surname in part) == sorted(everything)
    stems_by_part = [{name.lstrip("o' -")[:2] for name, _ in part} for part in parts]
    assert [len(found) for found in stems_by_part] == [52, 6, 6]
    assert set.union(*stems_by_part) == set(stems)


def test_every_language_is_split_in_proportion():
    sizes = {"a": 200, "b": 20, "c": 1}
    everything = [Surname(key + "x" * n, key) for key, size in sizes.items() for n in range(size)]
    counts = [Counter(language for _, language in part) for part in surnames.split(everything)]
    assert counts == [{"a": 160, "b": 16, "c": 1}, {"a": 20, "b": 2}, {"a": 20, "b": 2}]


def test_too_few_names_are_refused():
    with pytest.raises(ExampleError, match="too few names"):
        surnames.split([Surname("abel", "English"), Surname("kim", "Korean")])
