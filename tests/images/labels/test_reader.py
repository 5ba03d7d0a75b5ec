"""File formats, encodings, column selection and label validation."""

import json
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import torch

import fewshot_unsup as fu
from fewshot_unsup.images.labels import grid
from fewshot_unsup.images.labels.reader import read_labels
from fewshot_unsup.images.labels.spelling import find_misspelling_candidates

ROWS = {"pool/a/1.png": "oak", "pool/b/1.png": "érable", "pool/a/oak leaf.png": None, "pool/b/é.png": "oak"}
CSV = "image,label\n" + "".join(f"{image},{label or ''}\n" for image, label in ROWS.items())
FRAME = pd.DataFrame(ROWS.items(), columns=["image", "label"])


def format_rows(header, format_row):
    return "\n".join([header, *(format_row(image, label or "") for image, label in ROWS.items())])


def make_task(image, label):
    results = [{"from_name": "tree", "value": {"choices": [label]}}] if label else []
    cancelled = {"was_cancelled": True, "result": [{"from_name": "tree", "value": {"choices": ["elm"]}}]}
    return {"data": {"photo": image, "label": "hint"}, "annotations": [cancelled, {"result": results}]}


FILES = {
    "plain.csv": CSV,
    "semicolons.csv": CSV.replace(",", ";").replace("\n", "\r\n"),
    "separator_line.csv": "sep=,\n" + CSV,
    "titles.csv": "Leaves,,\nName:,Smith,\n,,\n" + CSV.replace("\n", ",\n") + ",,\n# end\n",
    "padded.csv": CSV.replace(",", " , ").replace("image", "File Name").replace("label", "Class"),
    "no_header.csv": CSV.partition("\n")[2],
    "german_header.csv": CSV.replace("image,label", "Bild,Art"),
    "decomposed.csv": CSV.replace("é", "e\u0301"),
    "pandas_index.csv": FRAME.rename(columns={"label": "tree"}).to_csv(),
    "class_and_index.csv": format_rows("file,class,label_id", lambda image, label: f"{image},{label},{len(label)}"),
    "one_hot.csv": format_rows(
        "filename, oak, Unlabeled, érable",
        lambda image, label: f"{image}, {label == 'oak'}, {int(not label)}, {float(label == 'érable')}",
    ),
    "decimal_commas.csv": format_rows(
        "image;oak;érable", lambda image, label: f"{image};{label == 'oak':d},0;{label == 'érable':d},0"
    ),
    "ecotaxa.tsv": format_rows(
        "object_id\timg_file_name\tobject_annotation_status\tobject_annotation_category\n[t]\t[t]\t[t]\t[t]",
        lambda image, label: f"x\t{image}\t{'validated' if label else 'predicted'}\t{label or 'elm'}",
    ),
    "label_studio.csv": format_rows(
        "annotator,id,image,tree,lead_time", lambda image, label: f'1,7,{image},"{[label] if label else []}",2.5'
    ),
    "label_studio.json": json.dumps([make_task(*row) for row in ROWS.items()]),
    "records.jsonl": FRAME.to_json(orient="records", lines=True) + "\n",
    "mapping.json": json.dumps(ROWS),
}


@pytest.mark.parametrize("name", FILES)
def test_every_file_format_gives_the_same_labels(name, write_table, match_labels):
    matched = match_labels(write_table(FILES[name], name=name))
    assert (matched.by_index, matched.blank_indices) == ({0: "oak", 1: "érable", 3: "oak"}, [2])


@pytest.mark.parametrize("table", [FRAME.assign(note="x"), FRAME.set_index("image").label, pd.Series(ROWS), ROWS])
def test_in_memory_tables_give_the_same_labels(table):
    assert dict(read_labels(table)) == ROWS


def test_workbook_is_read_from_the_worksheet_that_holds_labels():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Collected by", "Smith"])
    worksheet = workbook.create_sheet("labels")
    for row in [["Leaves"], [], ["image id", "class"], [12, 3], [13.0, "oak"], [14, None]]:
        worksheet.append(row)
    workbook.save("labels.xlsx")
    assert dict(read_labels("labels.xlsx")) == {"12": "3", "13": "oak", "14": None}
    workbook.copy_worksheet(worksheet)
    workbook.save("two.xlsx")
    with pytest.raises(ValueError, match="sheet_name='labels'"):
        read_labels("two.xlsx")


def test_workbook_error_cell_raises_value_error():
    pd.DataFrame({"image": ["1.png"], "label": ["#DIV/0!"]}).to_excel("labels.xlsx", index=False)
    with pytest.raises(ValueError, match=r"row 2 .* '#DIV/0!'"):
        read_labels("labels.xlsx")


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        *[(encoding, ("é", "猫")) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32")],
        ("cp1252", ("piña", "plátano")),
        ("cp1252", ("città", "mare")),
        ("cp1250", ("bříza", "dub")),
        ("cp1251", ("норма", "брак")),
        ("cp932", ("ねこ", "いぬ")),
        ("cp949", ("고양이", "강아지")),
        ("gbk", ("正常", "缺陷")),
    ],
)
def test_encoding_is_detected(encoding, names, write_table):
    expected = {f"{index}.png": names[index % 2] for index in range(30)}
    text = "image,label\n" + "".join(f"{image},{label}\n" for image, label in expected.items())
    assert dict(read_labels(write_table(text, encoding))) == expected


def test_explicit_encoding_overrides_detection(write_table):
    path = write_table("image,label\n1.png,橡樹\n", "big5")
    assert dict(read_labels(path, encoding="big5")) == {"1.png": "橡樹"}
    with pytest.raises(ValueError, match="encoding='ascii'"):
        read_labels(path, encoding="ascii")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,species,tag\n1.png,oak,x\n2.png,elm,y", r"\['species', 'tag'\].*read_labels\('labels.csv', label_col"),
        ("image,ann,bob\n1.png,oak,oak\n2.png,elm,oak", r"\['ann', 'bob'\]"),
        ("left,right,label\n1.png,2.png,oak", r"\['left', 'right'\].*image_column='left'"),
        ("index,sample,label\n0,s2,oak\n1,s1,elm", r"\['index', 'sample'\]"),
        ("image,oak,elm\n1.png,1,1", "row 2 .* multiple labels"),
        ("my thesis", "cannot be read as a label table"),
        ("PK\3\4", "cannot be read as a workbook"),
    ],
)
def test_ambiguous_table_raises_value_error(text, message, write_table):
    with pytest.raises(ValueError, match=message):
        read_labels(write_table(text))


def test_columns_are_selected_by_name(write_table):
    path = write_table("Survey,2026\nleft,right,ann,bob\n1.png,2.png,oak,elm")
    assert dict(read_labels(path, image_column="right", label_column="bob")) == {"2.png": "elm"}
    with pytest.raises(ValueError, match=r"label_column='eve'.*'bob'"):
        read_labels(path, label_column="eve")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("9.png,Oak", "'Oak', and row 2 .* 'oak'"),
        ("9.png,o ak", "Spell them the same"),
        ("9.png,oak, young", "more cells than the header"),
        ('9.png,"oak\n=sum.png,elm', "several lines"),
        ("9.png,oak|érable", "multiple labels"),
        ('9.png,"{""choices"": [""oak"", ""elm""]}"', "multiple labels"),
        *[(f"9.png,{label}", "placeholder") for label in ("NA", "n/a", "???", "-", "Not sure", "TODO")],
        *[(f"9.png,{label}", "spreadsheet error") for label in ("#N/A", "#REF!", "#WERT!", "#¿NOMBRE?", "Err:502")],
    ],
)
def test_invalid_row_raises_value_error_with_its_number(row, message, write_table):
    with pytest.raises(ValueError, match=f"row 6 of labels.csv .*{message}"):
        read_labels(write_table(CSV + row))


def test_unclosed_quote_in_another_column_does_not_drop_rows(write_table):
    with pytest.raises(ValueError, match=r"row 2 .* Close its quotes"):
        read_labels(write_table('image,label,notes\n1.png,oak,"5 inches\n2.png,elm,\n'))


def test_unusual_class_names_are_valid(write_table):
    names = ["+", "-", "Na", "unknown", "none", "#1", "elm, young", "[other]", "(3)"]
    text = "image\tlabel\n" + "".join(f"{index}.png\t{name}\n" for index, name in enumerate(names))
    assert list(read_labels(write_table(text)).values()) == names


def test_integers_in_a_column_with_blanks_stay_integers(write_table):
    assert dict(read_labels(pd.DataFrame({"index": [0, 1, 2], "label": [7, None, 8]}))) == {0: 7, 1: None, 2: 8}
    assert dict(read_labels(write_table("image,label\n0,7.0\n2,7\n"))) == {"0": "7", "2": "7"}


@pytest.mark.parametrize(("limit", "unit"), [("MAX_ROWS", "rows"), ("MAX_BYTES", "bytes")])
def test_table_above_the_limit_raises_value_error(limit, unit, write_table, monkeypatch):
    monkeypatch.setattr(grid, limit, 3)
    with pytest.raises(ValueError, match=f"{unit}, but the limit for a label table is 3"):
        read_labels(write_table(CSV))


@pytest.mark.parametrize(("last", "message"), [("ELM", "Spell them"), ("?", "placeholder"), (["a", "b"], "one class")])
def test_label_sequences_are_validated(last, message):
    with pytest.raises(ValueError, match=message):
        fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten())).adapt(torch.rand(3, 4), ["elm", "ash", last])


def test_single_characters_are_case_sensitive_classes_in_a_sequence():
    classifier = fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten())).adapt(torch.rand(3, 4), ["a", "A", "?"])
    assert classifier.classes == ("?", "A", "a")


def test_class_directories_that_differ_in_case_raise_value_error():
    Path("pool/b").rename("pool/Elm ")
    Path("pool/a").rename("pool/elm")
    with pytest.raises(ValueError, match="Elm"):
        fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten())).adapt("pool")


def test_misspelling_candidates_exclude_deliberate_differences():
    larger_classes = ["maple", "neutrophil", "type1", "B cell", "+ve", "stage II"] * 2
    labels = ["mpale", "nuetrofhil", "type2", "T cell", "-ve", "stage III", "willow", *larger_classes]
    assert find_misspelling_candidates(labels) == {0: ["maple"], 1: ["neutrophil"]}
