import csv
import io
import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.results.stores import FAILED, HOSTILE, put, rate, run, sides

FAULTY = {
    "result": "faulty",
    "reason": "the result is faulty",
    "findings": [{"kind": "race", "severity": "fault", "message": "no wait", "fix": "add one"}],
}
NO_RUN = dict.fromkeys(("capture", "integrity", "analysis", "host")) | {"metrics": {}}


@pytest.fixture
def mixed(store):
    noisy = [{"code": "noisy_host", "message": "others ran"}]
    rows = [
        run(10.5, "h1", warnings=noisy),
        run(20.0, "h2", simulated=True),
        run(0.0, "h1", **FAILED),
        run(state="pending"),
        run() | NO_RUN | {"state": "abandoned", "reason": "the deadline passed"},
        run(-1.5, "h2", **FAULTY),
        run(30.0, "h2", retry_of=3),
    ]
    for number, row in enumerate(rows):
        row["params"] = {"threads": 1 + number % 2, "fixed": True}
    return put(store, rows, name="mixed")


def test_the_table_shows_every_job_and_what_varies(cli, mixed):
    header, *lines = cli("verdicts", "mixed", status=1).out.splitlines()
    assert " ".join(header.split()) == (
        "job host threads capture integrity analysis result bandwidth (MB/s) notes"
    )
    notes = ["noisy_host", "simulated", "exited with 3", "pending", "deadline", "race", "retry of"]
    for line, note in zip(lines, notes, strict=True):
        assert note in line


@pytest.mark.parametrize(
    ("flags", "numbers", "status"),
    [
        ("--host h2 --state good", [2, 7], 0),
        ("--host h1 --host h2 --param threads=2", [2, 6], 1),
        ("--param threads=1.0 --param fixed=true", [1, 3, 5, 7], 1),
        ("--state pending --state failed", [3, 4], 1),
        ("--state not_good", [3, 4, 5, 6], 1),
        ("--state faulty", [6], 1),
        ("--warning noisy_host", [1], 0),
        ("--warning any", [1], 0),
        ("--latest", [1, 2, 4, 5, 6, 7], 1),
        ("--host nobody", [], 1),
        ("--host nobody --state not_good", [], 1),
        ("--host h1 --latest --state not_good", [], 0),
        ("--host h2 --state invalid", [], 1),
    ],
)
def test_filters_choose_the_jobs_and_the_exit_status(cli, mixed, flags, numbers, status):
    done = cli("verdicts", mixed[:5], "--json", *flags.split(), status=status)
    assert [verdict["job"] for verdict in done.json] == [f"{mixed}.{n}" for n in numbers]
    assert ("No job" in done.err) == (not numbers)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("mixed --param thread=1", "did you mean 'threads'"),
        ("mixed --param threads", "NAME=VALUE"),
        ("mixed --state faild", "did you mean 'failed'"),
        ("mixed --metric bandwith", "did you mean 'bandwidth'"),
        ("mixed --json --format csv", "different things"),
        ("mixed.8", "no job 8"),
        ("other", "no batch"),
        ("--format csv", "name a batch"),
    ],
)
def test_bad_input_names_its_cause(cli, mixed, words, message):
    assert message in cli("verdicts", *words.split(), status=2).err


def test_json_lines_and_one_job_agree_with_json(cli, mixed):
    whole = cli("verdicts", mixed, "--format", "json", status=1).json
    lines = cli("verdicts", mixed, "--format", "jsonl", status=1).out.splitlines()
    assert [json.loads(line) for line in lines] == whole
    assert cli("verdicts", f"{mixed}.2", "--json").json == [whole[1]]


def test_csv_has_a_column_for_each_parameter_and_metric(cli, mixed):
    text = cli("verdicts", mixed, "--format", "csv", status=1).out
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [r["metric.bandwidth"] for r in rows] == ["10.5", "20.0", "0.0", "", "", "-1.5", "30.0"]
    assert (rows[1]["simulated"], rows[1]["param.threads"]) == ("true", "2")
    assert (rows[5]["result"], rows[5]["findings"], rows[5]["good"]) == ("faulty", "race", "false")


@pytest.mark.parametrize("text", ["=A1", "+1", "-x", "@SUM(1)", "  =A1", "a;=A1", "\t=1", "\r=1"])
def test_no_csv_cell_is_a_formula(cli, store, text):
    batch = put(store, [run(host=text, params={"p": text}, reason=text, metrics={text: rate(1)})])
    out = cli("verdicts", batch, "--format", "csv").out
    for delimiter in ",;\t":
        cells = [c for row in csv.reader(io.StringIO(out), delimiter=delimiter) for c in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_junit_fails_what_is_not_good(cli, mixed):
    root = ElementTree.fromstring(cli("verdicts", mixed, "--format", "junit", status=1).out)
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["7", "2", "2"]
    assert {f.get("type"): f.text.rpartition("\n")[0] for f in root.iter("failure")} == {
        "capture failed": "it exited with 3",
        "result faulty": "the result is faulty\nrace: no wait Fix: add one",
    }
    assert {error.get("type") for error in root.iter("error")} == {"pending", "abandoned"}
    assert sum("simulated" in case.get("name") for case in root.iter("testcase")) == 1


def junit_cases(cli, batch, *flags, status=1):
    """By what GitLab takes for a case's identity; no two may share it."""
    root = ElementTree.fromstring(
        cli("verdicts", batch, "--format", "junit", *flags, status=status).out
    )
    cases = {
        (suite.get("name"), case.get("classname"), case.get("name")): case
        for suite in root.iter("testsuite")
        for case in suite.iter("testcase")
    }
    assert len(cases) == int(root.get("tests"))
    return cases


def test_junit_gives_the_reason_in_the_body(cli, mixed):
    faults = [f for case in junit_cases(cli, mixed).values() for f in case if f.get("message")]
    assert len(faults) == 4
    assert all(fault.text.startswith(fault.get("message")) for fault in faults)
    assert faults[0].text.endswith(f"job {mixed}.3 on h1")


def test_a_junit_case_is_the_same_wherever_and_whenever_it_ran(cli, store):
    rows = [run(host="h1", params={"p": p}) for p in (1, 2, 2)]
    first = junit_cases(cli, put(store, rows), status=0)
    rows = [run(host="h2", params={"p": 2}), run(params={"p": 2}, state="pending")]
    rows += [run(host="h3", params={"p": 1}, **FAILED), run(params={"p": 1}, retry_of=3)]
    batch = put(store, rows)
    assert junit_cases(cli, batch, "--latest").keys() == first.keys()
    assert junit_cases(cli, batch).keys() - first.keys() == {
        ("test", "template", "p=1 (repeat 1, retry 1)")
    }


def test_junit_names_the_host_of_a_job_that_only_it_may_run(cli, store):
    rows = [run(host="h1", only_on="h1"), run(state="pending", only_on="h2")]
    assert [name for _, _, name in junit_cases(cli, put(store, rows))] == [
        "(repeat 1, on h1)",
        "(repeat 1, on h2)",
    ]


def test_users_text_stays_text_in_every_format(cli, store):
    odd = {"host": HOSTILE, "params": {"p": HOSTILE}, "metrics": {HOSTILE: rate(1, unit=HOSTILE)}}
    batch = put(
        store, [run(params={"p": "x"}), run(**odd, **FAILED | {"reason": HOSTILE})], name=HOSTILE
    )
    forms = ("table", "json", "jsonl", "csv", "junit")
    out = {form: cli("verdicts", batch, "--format", form, status=1).out for form in forms}
    assert not {"\x1b", "\u202e"} & set("".join([*out.values(), cli("batches").out]))
    assert json.loads(out["json"])[1]["reason"] == HOSTILE
    assert len(out["table"].splitlines()) == len(out["csv"].splitlines()) == 3
    assert "<script>" in ElementTree.fromstring(out["junit"]).find(".//failure").get("message")


def test_batches_are_listed_newest_first(cli, store, mixed):
    newer = put(store, [run()], name="mixed")
    listed = [
        (b["batch"], b["jobs"], b["good"], b["pending"]) for b in cli("batches", "--json").json
    ]
    assert listed == [(newer, 1, 1, 0), (mixed, 7, 3, 1)]
    assert cli("verdicts").out == cli("batches").out
    assert mixed not in cli("batches", "--limit", 1).out
    assert newer in cli("verdicts", "mixed").out


def test_a_list_of_batches_is_whole_or_says_that_it_is_not(cli, lab, store):
    for _ in range(20):
        put(store, [run()])
    assert not cli("batches").err
    put(store, [run()])
    assert (len(lab.batches()), len(lab.batches(5))) == (21, 5)
    for command in ("batches", "verdicts"):
        assert "the newest 20" in cli(command).err
        done = cli(command, "--json")
        assert (len(done.json), "the newest 20" in done.err) == (20, True)
    assert not cli("batches", "--all", "--json").err


def test_reading_writes_nothing_to_the_store(cli, store, tmp_path):
    batch = put(store, sides([1, 2, 3], [4, 5, 7]))
    before = store.list("")
    for words in (["verdicts"], ["compare"], ["audit"], ["report", "-o", tmp_path / "r.html"]):
        cli(*words, batch)
    assert store.list("") == before


def test_help_loads_nothing_heavy():
    code = "import sys, tracefleet.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "scipy", "numpy", "jinja2", "boto3", "rich"} & set(loaded)


def warned(host, *codes):
    return run(host=host, warnings=[{"code": code, "message": f"about {code}"} for code in codes])


def test_what_is_true_of_a_host_is_said_once_and_the_gravest_warning_comes_first(cli, lab, store):
    rows = [warned(host, "events_not_counted") for host in ("h1", "h1", "h2")]
    rows.append(warned("h2", "events_not_counted", "log_capped", "thermal_throttled"))
    batch = put(store, rows)
    out = cli("verdicts", batch).out
    assert "warning: thermal_throttled +1" in out
    for text in (out, lab.report(batch)):
        assert "very run on h1, h2: about events_not_counted (events_not_counted)" in text
        assert text.count("events_not_counted") == 2
    assert len(lab.verdicts(batch, warning="events_not_counted")) == 4


def test_a_warning_of_some_runs_stays_with_them(cli, store):
    out = cli("verdicts", put(store, [warned("h1", "events_not_counted"), warned("h1")])).out
    assert "warning: events_not_counted" in out
    assert "every run" not in out
