import openpyxl
from openpyxl.cell.read_only import EmptyCell

from qcnb.io.tables import MAX_WORKBOOK_COLUMNS, read_table_sheet


def read_sheet(path):
    return read_table_sheet(path, path.read_bytes(), lambda cells: "I" in cells)


def test_units_row_is_separate_from_data_rows(tmp_path):
    (tmp_path / "a.csv").write_text("time;I;II (uV)\ns;mV;\n0;0,5;3\n")
    sheet = read_sheet(tmp_path / "a.csv")
    assert [sheet.get_unit(column) for column in range(3)] == ["s", "mV", "uV"]
    assert sheet.rows == [(3, ["0", "0,5", "3"])]


def test_padding_up_to_column_xfd_is_not_scanned(tmp_path, monkeypatch):
    workbook = openpyxl.Workbook()
    for row_number, row in enumerate([["I", None, "II"], [1, None, 2.5]], 1):
        workbook.active.append(row)
        workbook.active[f"XFD{row_number}"].number_format = "0.00"
    workbook.save(tmp_path / "a.xlsx")
    accesses = []
    monkeypatch.setattr(EmptyCell, "value", property(accesses.append))
    sheet = read_sheet(tmp_path / "a.xlsx")
    assert (sheet.header, sheet.rows) == (["I", "", "II"], [(2, ["1", "", "2.5"])])
    assert len(accesses) <= 2 * MAX_WORKBOOK_COLUMNS
