"""Excel workbooks, which these tests write without a spreadsheet library."""

import zipfile
from pathlib import Path

import pytest

from ce_cli import limits
from samples import SAMPLE_LABELS, SAMPLE_LOGITS, SAMPLE_LOSS

ROWS = [
    ["id", "a", "b", "c", "label"],
    *([10 + row, *SAMPLE_LOGITS[row].tolist(), SAMPLE_LABELS[row]] for row in range(4)),
]


def format_cell(reference, value):
    if not isinstance(value, str):
        return f'<c r="{reference}"><v>{value}</v></c>'
    if value.startswith("#"):
        return f'<c r="{reference}" t="e"><v>{value}</v></c>'
    return f'<c r="{reference}" t="inlineStr"><is><t>{value}</t></is></c>'


def write_workbook(sheets, first_row=1, columns="ABCDE"):
    """Write book.xlsx with the rows of `sheets` by name. A sheet named hidden is hidden."""
    entries, relationships = "", ""
    with zipfile.ZipFile("book.xlsx", "w") as archive:
        for index, (name, rows) in enumerate(sheets.items(), 1):
            state = "hidden" if name == "hidden" else "visible"
            entries += f'<sheet name="{name}" sheetId="{index}" state="{state}" r:id="s{index}"/>'
            relationships += (
                f'<Relationship Id="s{index}" Type="/worksheet" Target="worksheets/{index}.xml"/>'
            )
            data = ""
            for number, row in enumerate(rows, first_row):
                cells = map(format_cell, (f"{column}{number}" for column in columns), row)
                data += f'<row r="{number}">{"".join(cells)}</row>'
            sheet = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
            archive.writestr(f"xl/worksheets/{index}.xml", sheet)
        workbook = f'<workbook xmlns:r="r"><sheets>{entries}</sheets></workbook>'
        archive.writestr("xl/workbook.xml", workbook)
        archive.writestr(
            "xl/_rels/workbook.xml.rels", f"<Relationships>{relationships}</Relationships>"
        )
        archive.writestr(
            "_rels/.rels",
            '<Relationships><Relationship Id="w" Type="http://schemas.openxmlformats.org/'
            'officeDocument/2006/relationships/officeDocument" Target="xl/workbook.xml"/>'
            "</Relationships>",
        )


def test_table_below_titles_is_read_from_a_file_and_a_pipe(ce):
    rows = [["Results, final"], [], *ROWS]
    write_workbook({"empty": [], "hidden": ROWS[:2], "data": rows}, first_row=3, columns="CDEFG")
    assert ce.get_values("loss book.xlsx") == pytest.approx(SAMPLE_LOSS, 1e-13)
    records = ce.get_json("softmax", Path("book.xlsx").read_bytes())
    assert [str(record["id"]) for record in records] == ["10", "11", "12", "13"]


def test_one_of_several_sheets_must_be_selected(ce):
    labels = [["id", "answer", "guess"], *([row[0], row[-1], 0] for row in ROWS[:0:-1])]
    write_workbook({"test set": [row[:-1] for row in ROWS], "gold": labels})
    assert "book.xlsx:SHEET" in ce.get_error("loss book.xlsx")
    assert "gold" in ce.get_error("loss book.xlsx:absent")
    actual = ce.get_values("loss 'book.xlsx:test set' --labels book.xlsx:gold:answer")
    assert actual == pytest.approx(SAMPLE_LOSS, 1e-13)


def test_error_cell_is_reported_at_its_row(ce):
    write_workbook({"data": [*ROWS, [14, 1.5, "#DIV/0!", 0.5, 0]]}, first_row=3)
    assert "book.xlsx:data, line 8, column 3 (b): '#DIV/0!'" in ce.get_error("loss book.xlsx:data")


def test_oversized_workbook_is_rejected(ce, monkeypatch):
    write_workbook({"data": ROWS}, first_row=100_000, columns=[*"ABCD", "XFD"])
    assert "100,004 rows and 16,384 columns" in ce.get_error("loss book.xlsx")
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 100)
    assert "uncompressed" in ce.get_error("loss book.xlsx")
