import csv
import io
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plantflow.images.labels import read_labels
from plantflow.images.settings import DataSettings
from plantflow.images.table import TableFile
from plantflow.runtime.errors import UserError

IMAGE_PATHS = ["field/1.jpg", "field/2.JPG", "lab/é 3.png"]
EXPECTED = [("field/1.jpg", "NA", "01"), ("field/2.JPG", "10", "1"), ("lab/é 3.png", "NA", None)]


def parse_labels(text, paths=IMAGE_PATHS, encoding="utf-8", **data):
    Path("labels.csv").write_bytes(text.encode(encoding))
    return read_labels(
        paths, TableFile.from_path(Path("labels.csv")), DataSettings(images=".", **data)
    )


@pytest.mark.parametrize(
    "text",
    [
        "path,label,group\nfield/1.jpg,NA,01\nfield/2.JPG,10,1\nlab/é 3.png,NA,\n",
        "\ufeffPath;Class;Leaf ID\r\n1;NA;01\r\n\r\n2;10;1\r\n;;\r\né 3;NA\r\n",
        "Trial 4, May\t\t\n\nFILE\tLABEL\tGROUP\n 1.JPG \tNA\t01\n2.jpg\t10 \t1\ne\u0301 3\tNA\t",
        "path,label,group\nC:\\x\\field\\1.jpg,NA,01\n./field/2.JPG,10,1\nlab\\é 3.png,NA,\n",
        "id,label,group\n1.0,NA,01\n2.0,10.0,1.0\né 3,NA,\n",
        "image_id,NA,10,group\n1,1,0,01\n2,0,1,1\né 3,1,0,\n",
        "id,photo,label,group\n2,field/1.jpg,NA,01\n1,field/2.JPG,10,1\n3,lab/é 3.png,NA,\n",
    ],
)
def test_common_table_formats_are_parsed(text):
    assert [(record.path, record.label, record.group) for record in parse_labels(text)] == EXPECTED


def test_unmatched_images_and_rows_are_listed():
    records = parse_labels("path,label\n1,a\n2,\n9,b\n")
    assert [record.status for record in records] == ["ok", "no_label", "no_label", "no_photo"]
    assert "row 4" in records[-1].reason


def test_labels_are_case_insensitive():
    assert {record.label for record in parse_labels("path,label\n1,rust\n2,Rust\né 3,rust")} == {
        "rust"
    }


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("path,label\n1,a\n1.jpg,b\n", {}, "rows 2 and 3"),
        ("path,label\n1,a\n", {"paths": ["x/1.jpg", "y/1.jpg"]}, "matches 'x/1.jpg', 'y/1.jpg'"),
        ("id,stress,severity\n1,3,2\n", {}, "--label-column"),
        ("id,stress\n1,3\n", {"label_column": "stres"}, "did you mean 'stress'"),
        ("id,a,b\n1,1,1\n", {}, "row 2: both 'a', 'b'"),
        ("path,label\n1,a,b\n", {}, "row 2: more cells"),
        ("1,a\n2,b\n", {}, "no header"),
        ("path,label\n7,a\n", {}, "no column matches any"),
        ("path,label\né 3,a\n", {"encoding": "cp1252"}, "CSV UTF-8"),
    ],
)
def test_ambiguous_or_malformed_table_is_rejected(text, options, message):
    with pytest.raises(UserError, match=message):
        parse_labels(text, **options)


NAMES = st.text("abcXYZ01é葉 ,;'\"=-", min_size=1, max_size=8).filter(
    lambda name: name == name.strip() and not name.startswith("'")
)


@settings(derandomize=True, deadline=None, database=None)
@given(
    labels=st.lists(NAMES, min_size=1, max_size=8, unique_by=str.casefold),
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    title_rows=st.sampled_from([[], [["Trial 4"], []]]),
    suffix=st.sampled_from(["", ".jpg", ".JPG"]),
    padding=st.sampled_from(["", " "]),
)
def test_labels_are_independent_of_csv_dialect_and_encoding(
    labels, delimiter, newline, encoding, title_rows, suffix, padding
):
    text = io.StringIO()
    rows = [[f"{padding}{index}{suffix}", label + padding] for index, label in enumerate(labels)]
    writer = csv.writer(text, delimiter=delimiter, lineterminator=newline)
    writer.writerows([*title_rows, ["File", padding + "LABEL"], *rows, ["", ""]])
    file = TableFile(Path("t.csv"), text.getvalue().encode(encoding))
    records = read_labels(
        [f"x/{index}.jpg" for index in range(len(labels))], file, DataSettings(images=".")
    )
    assert [record.label for record in records] == labels


def test_excel_integers_are_read_without_decimal_point():
    workbook = openpyxl.Workbook()
    for row in (["Trial"], [], ["ID", "Label", "Leaf"], [1, "NA", "01"], [2, 10, 1], ["é 3", "NA"]):
        workbook.active.append(row)
    workbook.create_sheet("Notes").append(["ask", "about plot 4"])
    workbook.save("labels.xlsx")
    records = read_labels(
        IMAGE_PATHS, TableFile.from_path(Path("labels.xlsx")), DataSettings(images=".")
    )
    assert [(record.path, record.label, record.group) for record in records] == EXPECTED
