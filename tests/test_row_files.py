"""Rows come back out of a file as they went in, and a spreadsheet takes no cell for a formula."""

import csv
import json
from datetime import date

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from selfplay import SelfplayError
from selfplay.data.new_rows import read_new_rows
from selfplay.results.row_files import as_spreadsheet_text, write_rows
from selfplay.runs.journal import Journal, opened_journal

MISREAD = ["=1+1", " =A1", "+49 30", "-x", "@SUM(A1)", "\t=1", "\uff1d1", "007", "12345678901234567", "3/4", "12E4"]
PLAIN = ["", "Oslo", "a=b", "0", "-5", "0.50", "-1,5", "1.5e-05", "2024-01-05", "'007", "two\nlines"]


def test_only_what_a_spreadsheet_would_change_gets_an_apostrophe():
    assert list(map(as_spreadsheet_text, MISREAD + PLAIN)) == [f"'{cell}" for cell in MISREAD] + PLAIN


@given(cells=st.lists(st.text(' =+-@0e1,"\t\r\n\x00\x1b\x85\u2028é', max_size=5), min_size=1, max_size=4))
def test_any_text_is_verbatim_in_jsonl_and_parquet_and_harmless_in_a_table(tmp_path_factory, cells):
    folder, expected = tmp_path_factory.mktemp("rows"), [{"given": cell, "reply": cell} for cell in cells]
    for name in ("out.jsonl", "out.parquet", "out.tsv"):
        write_rows(folder / name, [{"given": cell} for cell in cells], {"reply": cells})
    assert list(map(json.loads, (folder / "out.jsonl").read_text(encoding="utf-8").splitlines())) == expected
    assert parquet.read_table(folder / "out.parquet").to_pylist() == expected
    with (folder / "out.tsv").open(encoding="utf-8-sig", newline="") as file:
        for row, cell in zip(csv.DictReader(file, delimiter="\t"), cells, strict=True):
            assert row["given"] == row["reply"] and len(row["reply"].removeprefix("'")) == len(cell)
            assert "\x1b" not in row["reply"] and not row["reply"].lstrip().startswith(("=", "+", "@"))
            assert not row["reply"].lstrip().startswith("-") or float(cell.replace(",", ".")) <= 0


def test_a_tables_cells_are_typed_for_the_prompt_and_text_for_the_copy(tmp_path, caplog):
    (tmp_path / "rows.csv").write_text("Report\n\nprompt;price;ok\nHi;1.50;TRUE\nHo;;false\nTotal;1.50;\n")
    rows = read_new_rows(str(tmp_path / "rows.csv"), defaults={"system": "Be brief."})
    assert dict(rows.typed[0]) == {"prompt": "Hi", "price": 1.5, "ok": True, "system": "Be brief."}
    assert [list(row.values()) for row in rows.as_written] == [["Hi", "1.50", "TRUE"], ["Ho", "", "false"]]
    assert caplog.text.count("row of totals") == 1


def test_parquet_keeps_its_types_and_other_formats_take_any_value(tmp_path):
    columns = {"n": pyarrow.array([1, None], pyarrow.int8()), "day": [date(2026, 1, 2), None], "x": [float("nan"), 1.0]}
    parquet.write_table(given := pyarrow.table(columns), tmp_path / "rows.parquet")
    rows = read_new_rows(str(tmp_path / "rows.parquet"))
    for name in ("out.parquet", "out.jsonl"):
        write_rows(tmp_path / name, rows.as_written, {"error": [None, None]}, rows.parquet)
    assert parquet.read_schema(tmp_path / "out.parquet").types == [*given.schema.types, pyarrow.string()]
    assert (tmp_path / "out.jsonl").read_text().startswith('{"n": 1, "day": "2026-01-02", "x": null, "error": null}\n')
    write_rows(tmp_path / "mixed.parquet", [{"a": 1, "b": {}}, {"a": "x"}, {"a": [2]}], {})
    assert parquet.read_table(tmp_path / "mixed.parquet").to_pydict() == {
        "a": ["1", "x", "[2]"],
        "b": ["{}", None, None],
    }


def test_a_journal_that_is_torn_anywhere_keeps_its_whole_entries(tmp_path):
    path, entries = tmp_path / "journal", {"0": {"reply": "é\n"}, "1": {"reply": "b"}}
    Journal(path, "v").add(entries)
    whole = path.read_bytes()
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        Journal(path, "v").add({"2": {}})
        kept = {key: entry for key, entry in entries.items() if json.dumps([key, entry]).encode() in whole[:size]}
        assert Journal(path, "v").entries == kept | {"2": {}}


def test_a_journal_has_one_writer_and_takes_no_other_files_place(tmp_path):
    with opened_journal(tmp_path / "a", "v"), pytest.raises(SelfplayError, match="in use"):
        opened_journal(tmp_path / "a", "v").__enter__()
    (tmp_path / "a").write_text("notes")
    with pytest.raises(SelfplayError, match="already there"):
        opened_journal(tmp_path / "a", "v").__enter__()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a", "notes")]
