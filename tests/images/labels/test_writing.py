"""Label CSV edits, and the guard against overwriting labels."""

import csv
import locale
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewshot_unsup.images import Picks, read_table
from fewshot_unsup.images.identity import hash_file
from fewshot_unsup.images.labels.label_file import LabelFile
from fewshot_unsup.images.labels.output import check_overwrite, write_csv

PREDICTION_COLUMNS = ["image", "label", "confidence", "p(+ve)", "p(1.5)", "score"]
PREDICTIONS = [["1.png", "+ve", 0.9, 0.9, 0.1, 2.0], ["2.png", "1.5", 0.6, 0.4, 0.6, 1.0], [3, None, 0.5, 0.5, 0.5, 9]]


def read_cells(path, delimiter=","):
    return list(csv.reader(Path(path).read_text("utf-8-sig").splitlines(), delimiter=delimiter))


def test_new_csv_has_relative_paths_and_hashes_and_moves_with_its_images(paths):
    Picks([4, 0], paths, 6).to_csv("pool/b/labels.csv")
    assert read_cells("pool/b/labels.csv") == [
        ["image", "label", "content_hash"],
        ["'=sum.png", "", f"xxh3:{hash_file(paths[4])}"],
        ["../a/1.png", "", f"xxh3:{hash_file(paths[0])}"],
    ]
    shutil.move("pool", "moved")
    moved_paths = [Path("moved", *path.parts[-2:]) for path in paths]
    assert read_table("moved/b/labels.csv", moved_paths, 6).blank_indices == [0, 4]


def test_new_csv_uses_semicolons_where_the_decimal_separator_is_a_comma(paths, monkeypatch):
    monkeypatch.setattr(locale, "localeconv", lambda: {"decimal_point": ","})
    Picks([0], paths, 6).to_csv("labels.csv")
    assert [row[:2] for row in read_cells("labels.csv", ";")] == [["image", "label"], ["pool/a/1.png", ""]]


@pytest.mark.parametrize(
    ("encoding", "label", "line_end", "delimiter"),
    [
        ("utf-8", "é", "\n", ","),
        ("utf-8-sig", "é", "\r\n", ";"),
        ("utf-16", "猫", "\r\n", "\t"),
        ("cp1252", "Föhre", "\r", "|"),
        ("cp932", "ねこ", "\r\n", ","),
    ],
)
def test_edits_preserve_the_layout_and_untouched_rows(encoding, label, line_end, delimiter, paths, write_table):
    header = ["Leaves", "notes,label,image"]
    untouched = [f'"two{line_end}lines",  {label} ,a/1.png', "", "# comment", "x,elm,not here.png"]
    text = line_end.join([*header, *untouched, "keep,ash,9.png"]).replace(",", delimiter)
    label_file = LabelFile(write_table(text, encoding), paths, None)
    assert label_file.update({5: None, 1: label}) == {5: "ash", 1: None}
    assert list(label_file.read().items()) == [(0, label), (5, ""), (1, label)]
    changed = [
        f'"keep","","9.png","xxh3:{hash_file(paths[5])}"',
        f',"{label}","pool/b/1.png","xxh3:{hash_file(paths[1])}"',
    ]
    expected = line_end.join([header[0], header[1] + ",content_hash", *untouched, *changed, ""])
    assert Path("labels.csv").read_bytes() == expected.replace(",", delimiter).encode(encoding)


@pytest.mark.parametrize("text", ["image,label\na/1.png,oak\n", "a/1.png,oak\n", "index,label\n0,oak"])
def test_picks_are_appended_once_to_a_csv_without_hashes(text, paths, write_table, match_labels):
    path = write_table(text)
    for _ in range(2):
        Picks([4, 0, 2], paths, 6).to_csv(path)
    assert (match_labels(path).by_index, match_labels(path).blank_indices) == ({0: "oak"}, [2, 4])
    assert Path(path).read_text().count("xxh3:") == 2


def test_update_returns_values_that_undo_it(paths):
    label_file = LabelFile("labels.csv", paths, None)
    assert label_file.read() == {}
    label_file.update({0: "oak", 1: "oak", 2: ""})
    original = Path("labels.csv").read_bytes()
    previous = label_file.update({0: "Oak", 1: "Oak", 2: "elm", 3: "elm"})
    assert previous == {0: "oak", 1: "oak", 2: "", 3: None}
    label_file.update(previous)
    assert Path("labels.csv").read_bytes() == original


def test_update_sees_external_edits(paths):
    label_file = LabelFile("labels.csv", paths, None)
    label_file.update({0: "oak"})
    Path("labels.csv").write_bytes(Path("labels.csv").read_bytes().replace(b"oak", b"elm"))
    label_file.update({1: "ash"})
    assert label_file.read() == {0: "elm", 1: "ash"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [({1: "?"}, "placeholder"), ({1: "CHÊNE"}, "Spell"), ({1: "猫"}, "UTF-8"), ({6: "oak"}, "from 0 to 5")],
)
def test_invalid_update_leaves_the_file_unchanged(changes, message, paths, write_table):
    text = "image,label\na/1.png,chêne\n"
    with pytest.raises(ValueError, match=message):
        LabelFile(write_table(text, "cp1252"), paths, None).update(changes)
    assert Path("labels.csv").read_bytes() == text.encode("cp1252")


@pytest.mark.parametrize("text", ["my thesis", "image,label\nother.png,oak", "image,oak,elm\n9.png,1,0", "PK\3\4"])
def test_picks_leave_a_file_that_they_cannot_extend_unchanged(text, paths, write_table):
    with pytest.raises(ValueError, match=r"labels\.csv"):
        Picks([0], paths, 6).to_csv(write_table(text))
    assert Path("labels.csv").read_text() == text


@pytest.mark.parametrize("label", ["+ve", "=1+1", "@home", "1e5", "007", "7.0", "3-4", "SEPT2", "true", "'=x"])
def test_text_that_a_spreadsheet_would_convert_is_escaped(label, paths):
    LabelFile("labels.csv", paths, None).update({0: label})
    assert read_cells("labels.csv")[1][1] == f"'{label}"
    assert LabelFile("labels.csv", paths, None).read() == {0: label}


@settings(max_examples=100)
@given(st.text("'\"=+,;\t| .0e1aé猫", min_size=1, max_size=6))
def test_labels_round_trip(text):
    label = f"{text}1".strip()
    with TemporaryDirectory() as directory:
        LabelFile(Path(directory, "labels.csv"), None, ["ab"]).update({0: label})
        assert read_table(Path(directory, "labels.csv"), None, 1, ["ab"]).by_index == {0: label}


def test_concurrent_updates_lose_no_label():
    hashes = [f"{index:032x}" for index in range(40)]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda index: LabelFile("labels.csv", None, hashes).update({index: "oak"}), range(40)))
    assert sorted(pd.read_csv("labels.csv")["image"]) == list(range(40))


def test_failed_fsync_leaves_the_file_unchanged(paths, monkeypatch):
    def raise_os_error(descriptor):
        raise OSError("disk full")

    label_file = LabelFile("labels.csv", paths, None)
    label_file.update({0: "oak"})
    monkeypatch.setattr(os, "fsync", raise_os_error)
    with pytest.raises(OSError, match="disk full"):
        label_file.update({0: "elm"})
    assert label_file.read() == {0: "oak"}


def test_unedited_predictions_are_replaced():
    write_csv("predictions.csv", PREDICTION_COLUMNS, PREDICTIONS)
    write_csv("predictions.csv", PREDICTION_COLUMNS, PREDICTIONS[:1])
    assert read_cells("predictions.csv")[1:] == [["1.png", "'+ve", "0.9", "0.9", "0.1", "2.0"]]


@pytest.mark.parametrize(("old", "new"), [('"\'1.5",', '"\'+ve",'), ("3,,", "3,oak,"), ('"score"', '"notes"')])
def test_corrected_predictions_are_not_replaced(old, new, write_table):
    write_csv("predictions.csv", PREDICTION_COLUMNS, PREDICTIONS)
    write_table(Path("predictions.csv").read_text("utf-8").replace(old, new), name="predictions.csv")
    with pytest.raises(FileExistsError, match=r"predictions\.csv"):
        write_csv("predictions.csv", PREDICTION_COLUMNS, PREDICTIONS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("invalid.csv", 'image,label\n1.png,"?'),
        ("list.txt", "1.png oak\n2.png elm"),
        ("coco.json", '{"images": [], "annotations": []}'),
        ("no_suffix", "sample;tree\ns1;oak"),
        ("export.jsonl", '{"image": "1.png", "label": "oak"}'),
    ],
)
def test_any_table_is_protected_from_overwriting(name, text, write_table):
    with pytest.raises(FileExistsError, match=name):
        check_overwrite(write_table(text, name=name))
