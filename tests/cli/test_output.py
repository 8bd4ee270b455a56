"""Arguments by position, tables at each width, CSV and JSON."""

import csv
import io
import json
import re
import shlex

import pytest
from click.testing import CliRunner

from pve_steward.cli import tables
from pve_steward.cli.main import main
from pve_steward.simulator import presets

pytestmark = pytest.mark.usefixtures("commands_on_the_clock")


def demo(line, columns=80):
    return CliRunner().invoke(main, ["--demo", *shlex.split(line)], env={"COLUMNS": str(columns)})


@pytest.fixture
def sim(monkeypatch):
    sim = presets.build("demo")
    monkeypatch.setattr(presets, "build", lambda *_, **__: sim)
    return sim


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("get_guest web", 0, "name: web"),
        ("list_guests web dns", 0, "total: 2"),
        ("power_guests web dns reboot --dry-run", 0, "dns (200)"),
        ("power_guests reboot --guests web --dry-run", 0, "web (100)"),
        ("power_guests --dry-run web reboot", 0, "status: planned"),
        ("power_guests --dry-run false build start --yes", 0, "status: done"),
        ("list_guests -- tag:prod -db", 0, "web"),
        ("power_guests web", 2, "Missing ACTION"),
        ("get_guest web --guest dns", 2, "Too many arguments"),
        ("get_guest web --json --csv", 2, "not both"),
    ],
)
def test_the_subject_goes_by_position(line, status, said):
    result = demo(f"call {line}")
    assert (result.exit_code, said in result.output) == (status, True), result.output


@pytest.mark.parametrize("columns", [60, 80, 160])
@pytest.mark.parametrize("line", ["call list_guests", "call list_backups web", "call check_health"])
def test_a_table_fits_the_terminal_and_loses_no_word(sim, monkeypatch, line, columns):
    piped = demo(line, columns).stdout
    monkeypatch.setattr(tables, "is_terminal", lambda stream: True)
    fitted = demo(line, columns).stdout
    whole = re.compile(r"`[^`\n]*`|\S*:backup/\S*")
    assert whole.findall(fitted) == whole.findall(piped)
    # The terminal itself folds a line that is one long value, which can then still be copied.
    assert all(len(row) <= columns or re.match(r" *\w+: ", row) for row in fitted.splitlines())
    assert set(re.findall(r"\w+", piped)) <= set(re.findall(r"\w+", fitted))


def test_piped_output_has_one_line_for_a_row(sim):
    assert demo("call list_backups web", 40).stdout == demo("call list_backups web", 400).stdout


@pytest.mark.parametrize("note", ["=1+1", "+1", "-2+3", "@SUM(A1)", "\t=1+1", "\uff1d1"])
def test_csv_keeps_text_from_becoming_a_formula(sim, note):
    sim.guests[107].snapshots["pre-migration"].description = note
    output = demo("call list_snapshots gitlab --csv").stdout
    rows = list(csv.DictReader(io.StringIO(output), quoting=csv.QUOTE_NONNUMERIC))
    [row] = [row for row in rows if "pre-migration" in row.values()]
    assert row["description"] == f"'{note.strip()}" and isinstance(row["age_days"], float)


def test_csv_serves_one_object_and_the_audit_trail():
    assert '"name","web"\n' in demo("call get_guest web --csv").stdout
    demo("call power_guests build start --yes")
    assert "finished" in [row["event"] for row in csv.DictReader(io.StringIO(demo("audit --csv").stdout))]


def test_json_escapes_what_a_terminal_would_obey(sim):
    text = "a\x1b[2J\x7f\x9b31m\u202e\u2066\u061cé"
    sim.guests[100].config["description"] = text
    output = demo("call read_api /nodes/pve1/qemu/100/config --json").stdout
    assert output.strip().isprintable() and "é" in output
    assert text in json.loads(output)["data"]["description"]
