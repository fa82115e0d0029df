"""What format version 1 stored opens in this release. The files in v1/ are never edited.

They are a batch with one job done, one cancelled, and its retry still queued.
"""

import json
import shutil
from pathlib import Path

import pytest

from tracefleet_shared.evidence.bundle import Commit
from tracefleet_shared.evidence.record import RunRecord
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.spec.batch import BatchFile
from tracefleet_shared.spec.host import load_host
from tracefleet_shared.spec.manifest import Manifest
from tracefleet_shared.stored import NewerFormatError
from tracefleet_worker.host.engine.recovery.journal import Entry

V1 = Path(__file__).with_name("v1")


def test_the_store_and_the_ledger_go_on_where_they_stopped(fleet, redis_server):
    shutil.copytree(V1 / "store", fleet.folder / "store")
    for line in (V1 / "ledger.jsonl").read_text().splitlines():
        redis_server.command(*json.loads(line))
    done, cancelled, pending = fleet.api.verdicts("recorded")
    assert (done.good, cancelled.state, pending.state) == (True, "cancelled", "pending")
    assert {case.plan for case in BatchFile(V1 / "batch.toml", {}).cases} == {
        done.plan,
        pending.plan,
    }

    (
        fleet.host(controls={"knob": {"kind": "file", "path": fleet.write("knob", "on")}}),
        fleet.parser(),
    )
    assert fleet.verdicts("recorded")[2].good
    fleet.ready().api.reparse("recorded")
    again = fleet.api.verdicts("recorded")[0]
    assert (again.good, again.metrics["rate"].value) == (True, 42)
    fleet.run("tracefleet", "audit", "recorded")


def test_the_journal_is_replayed(shell):
    assert load_host(V1 / "host.toml").controls["knob"].persistent
    knob, journal = shell.write("knob", "off\n"), (V1 / "journal").read_text()
    boot = json.loads(journal.splitlines()[0])["opening"]["boot_id"]
    shell.write(
        "state-h/journal", journal.replace("/srv/lab", str(shell.folder)).replace(boot, "earlier")
    )
    shell.run("experiment", "recover", "--host-config", shell.host_file("h"))
    assert knob.read_text() == "on\n"


@pytest.mark.parametrize("document", [Commit, Entry, Manifest, RunRecord, Verdict])
def test_a_newer_format_is_refused_by_name(document):
    with pytest.raises(NewerFormatError, match=r"the thing has format version 2.*upgrade"):
        document.decode('{"schema_version": 2, "run": []}', "the thing")
