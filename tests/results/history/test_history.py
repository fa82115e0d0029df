import random
from dataclasses import replace

import pytest
import zstandard

from tests.results.stores import FAILED, HOSTILE, identity_of, put, rate, run, write
from tracefleet import InputError
from tracefleet.answers.history.night import night_of
from tracefleet.results import history, records, snapshots
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.spec.manifest import Job
from tracefleet_shared.store import batches, layout

SPEEDS = {"h1": 100, "h2": 130, "h3": 80}


def nights(store, levels, hosts=lambda night: ["h1"], fields=lambda night: {}, name="test"):
    """A batch for each level, with 0.5 % noise and one run on each of the night's hosts."""
    chance = random.Random(1)
    return [
        put(
            store,
            [
                run(level * SPEEDS.get(h, 100) * chance.gauss(1, 0.005), h, **fields(night))
                for h in hosts(night)
            ],
            name=name,
            labels={"commit": f"c{night}"},
        )
        for night, level in enumerate(levels)
    ]


def only(lab):
    [series] = lab.history("test").series
    return series


STEP = [1] * 12 + [0.9] * 8


def test_a_change_is_named_with_its_labels_and_marks(store, cli):
    def fields(night):
        found = {"kernel": "6.1" if night < 12 else "6.8", "binary": str(night)}
        return {"params": {"commit": f"c{night}"}, "environment": found}

    made = nights(store, STEP, fields=fields)
    nights(store, [5], name="other")
    found = cli("history", "test", "--json").json
    [series] = found["series"]
    assert (series["metric"], series["params"]) == ("bandwidth", {})
    assert [point["batch"] for point in series["points"]] == made
    [change] = series["changes"]
    assert (change["batch"], change["outcome"]) == (made[12], "worse")
    assert change["change"] == pytest.approx(-0.1, abs=0.01)
    assert change["labels"] == series["points"][12]["labels"] == {"commit": "c12"}
    mark = {"batch": made[12], "what": "kernel", "detail": "6.1 to 6.8 on h1"}
    assert change["marks"] == found["marks"] == [mark]
    for form in "table", "markdown":
        text = cli("history", "test", "--format", form).out
        assert f"tracefleet compare {made[12]} --baseline {made[11]}" in text
        assert "commit=c12" in text
        assert "6.1 to 6.8" in text


MIXES = {
    "taking turns": lambda night: random.Random(night).sample(sorted(SPEEDS), 1 + night % 2),
    "one a night": lambda night: [random.Random(night).choice(sorted(SPEEDS))],
    "one joins": lambda night: ["h1", "h3"][: 1 + (night >= 20)],
    "one leaves": lambda night: ["h1", "h2"][: 1 + (night < 20)],
    "handed over": lambda night: ["h1"] * (night < 26) + ["h3"] * (night >= 16),
}


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("level", [1, 1.06])
def test_a_mix_of_hosts_neither_makes_nor_hides_a_change(store, lab, mix, level):
    made = nights(store, [1] * 20 + [level] * 20, MIXES[mix])
    series = only(lab)
    expected = [(made[20], pytest.approx(0.06, abs=0.01))] if level != 1 else []
    assert [(change.batch, change.change) for change in series.changes] == expected
    assert not series.undecided


def test_replaced_hosts_are_not_called_a_regression(store, lab, cli):
    made = nights(store, [1] * 20 + [1.2] * 8, lambda night: ["h1" if night < 10 else "h3"])
    series = only(lab)
    assert [(step.batch, step.outcome) for step in series.undecided] == [
        (made[10], "hosts replaced")
    ]
    assert [(change.batch, change.outcome) for change in series.changes] == [(made[20], "better")]
    assert [mark.text for mark in series.undecided[0].marks] == ["hosts: new: h3; gone: h1"]
    assert "may be the hosts'" in cli("history", "test").out


@pytest.mark.parametrize(
    ("odd", "changes", "warnings"), [(0, 0, 0), (1, 0, 1), (2, 0, 1), (3, 1, 0)]
)
def test_a_loss_that_is_too_new_for_a_change_is_a_warning(store, lab, odd, changes, warnings):
    nights(store, [1] * 15 + [0.8] * odd)
    found = lab.history("test")
    assert (len(found.series[0].changes), len(found.warnings)) == (changes, warnings)


def test_a_new_host_every_night(store, lab):
    made = nights(store, STEP, lambda night: [f"runner-{night}"])
    assert [change.batch for change in only(lab).changes] == [made[12]]
    assert lab.history("test").marks == []


def test_hosts_that_take_turns_get_no_mark(store, lab):
    def host(night):
        return f"h{1 + night % 2}"

    nights(store, [1] * 12, lambda n: [host(n)], lambda n: {"environment": {"kernel": host(n)}})
    assert lab.history("test").marks == []


def test_cases_are_the_parameters_that_vary_within_a_batch(store, lab):
    for night, level in enumerate(STEP):
        same = {"commit": f"c{night}", "threads": 4 if night < 5 else 8}
        rows = [run(100 * level**n, params=same | {"size": n}) for n in (0, 1)]
        # One batch sets two commits against each other.
        rows += [run(1, params=same | {"size": 0, "commit": "old"})] * (night == 3)
        put(store, rows)
    found = lab.history("test")
    assert [(s.params, len(s.points), len(s.changes)) for s in found.series] == [
        ({"size": 0}, 19, 0),
        ({"size": 1}, 20, 1),
    ]
    assert [mark.text for mark in found.marks] == ["parameter threads: 4 to 8"]


def test_batches_that_take_turns_with_a_value_are_cases(store, lab):
    for level in STEP:
        put(store, [run(100 * level, params={"size": 1})])
        put(store, [run(50, params={"size": 2})])
    found = lab.history("test")
    assert [(s.params, len(s.changes)) for s in found.series] == [
        ({"size": 1}, 1),
        ({"size": 2}, 0),
    ]
    assert found.marks == []


def test_a_batch_that_may_still_grow_is_not_finished(store):
    taken = snapshots.take(store, put(store, [run()]))
    assert night_of(taken).finished
    assert not night_of(replace(taken, growing=True)).finished


def test_only_what_can_be_trusted_counts(store, lab):
    uncontrolled = run(metrics={"bandwidth": rate(1, controlled=False)})
    retried = [run(1, result="faulty"), run(1, retry_of=1, **FAILED), run(100, retry_of=2)]
    good = put(store, [*retried, run(1, **FAILED), run(1, simulated=True), uncontrolled])
    failed, pending = put(store, [run(**FAILED)]), put(store, [run(), run(state="pending")])
    store.replace(layout.manifest(damaged := put(store, [run()])), b"{")
    found = lab.history("test")
    assert [(p.batch, p.value, p.runs) for p in found.series[0].points] == [(good, 100, 1)]
    assert [entry.batches for entry in found.left_out] == [[damaged], [good], [failed], [pending]]
    assert not found.simulated


def test_a_new_unit_is_a_new_series(store, lab):
    for night in range(16):
        put(store, [run(metrics={"b": rate(1000) if night < 8 else rate(1, unit="GB/s")})])
    found = lab.history("test")
    assert [(s.unit, s.changes) for s in found.series] == [("MB/s", []), ("GB/s", [])]
    assert "unit of b changed" in found.warnings[0]


def test_a_change_from_zero_is_in_the_unit(store, lab):
    for night in range(10):
        put(store, [run(metrics={"errors": {"value": 4 * (night >= 5)}}, simulated=True)])
    [change] = only(lab).changes
    assert (change.relative, change.change, change.outcome) == (False, 4, "higher")
    assert lab.history("test").simulated


def test_automatic_metrics_show_when_asked_for_or_alone(store, lab):
    automatic = {"value": 1, "automatic": True}
    times = {"wall_time": automatic | {"better": "lower"}, "max_rss": automatic}
    put(store, [run(metrics=times | {"bandwidth": rate(1)})])
    put(store, [run(metrics=times)], name="bare")
    assert only(lab).metric == "bandwidth"
    assert [s.metric for s in lab.history("test", metrics="max*").series] == ["max_rss"]
    assert [s.metric for s in lab.history("bare").series] == ["wall_time"]


def test_bad_input(store, lab, cli):
    nights(store, [1])
    put(store, [run(**FAILED)], name="broken")
    assert "too few to find a change" in cli("history", "test").out
    assert "nothing was measured" in cli("history", "broken", status=1).out
    assert "no batch with the name 'tset'" in cli("history", "tset", status=2).err
    with pytest.raises(InputError, match="no run has the metric 'bandwith'"):
        lab.history("test", metrics=["bandwith"])


def test_users_text_stays_text(store, cli):
    text = "|[a](b) @all " + HOSTILE
    for level in STEP:
        put(store, [run(metrics={text: rate(level)})], name=text, labels={"a": text})
    shown = cli("history", text, "--format", "markdown").out
    assert shown.count(r"\|\[a\](b) \@&#8203;all") == 4
    assert "<" not in shown
    assert "\x1b" not in shown + cli("history", text).out + cli("batches").out


@pytest.fixture
def cached(store):
    made = nights(store, [1] * 30)
    history.refresh(store, "test")
    return made


def test_the_cache_spares_reading_batches_and_changes_nothing(store, lab, cached, monkeypatch):
    def keys_read():
        keys, stream = [], store.stream
        with monkeypatch.context() as patch:
            patch.setattr(store, "stream", lambda key: keys.append(key) or stream(key))
            return history.read(store, "test"), keys

    key = layout.history_index("test")
    quick, keys = keys_read()
    assert keys == [key]
    store.replace(key, store.get(key)[:-9])
    slow, keys = keys_read()
    assert slow == quick
    assert len(keys) > len(cached)
    store.delete(key)
    assert lab.history("test") == quick
    assert not store.exists(key)


@pytest.mark.parametrize("left", ["nothing", "names/"])
def test_a_deleted_batch_drops_out(store, lab, cached, left):
    gone = cached.pop(3)
    for key in store.list(""):
        if gone in key and not key.startswith(left):
            store.delete(key)
    found = lab.history("test")
    assert [point.batch for point in found.series[0].points] == cached
    assert (found.batches, found.left_out) == (len(cached), [])
    history.refresh(store, "test")
    assert gone.encode() not in zstandard.decompress(store.get(layout.history_index("test")))


def test_delete_takes_a_batch_out_of_the_cache(store, lab, cached):
    lab.delete(cached[3])
    held = zstandard.decompress(store.get(layout.history_index("test"))).decode()
    assert [batch for batch in cached if batch not in held] == [cached[3]]


def test_the_cache_notices_what_changes_a_batch(store, lab, cached):
    # Judged again and again, as parsers do it; the third time leaves no new key.
    verdict = records.read_verdict(store, cached[0], 1)
    for value in 1, 2, 1, 2:
        store.create(layout.earlier_verdict(verdict.job, verdict.encode()), [verdict.encode()])
        verdict.metrics["bandwidth"].value = value
        write(store, verdict)
        assert only(lab).points[0].value == value
        history.refresh(store, "test")
    # A retry, whose verdict comes late.
    job = Job(2, 1, "sha256:0", retry_of=1)
    batches.write_jobs(store, cached[1], 2, [job.encode()])
    assert lab.history("test").left_out[0].batches == [cached[1]]
    history.refresh(store, "test")
    late = run(7) | identity_of(batches.read_manifest(store, cached[1]), job)
    write(store, Verdict.model_validate(late))
    assert only(lab).points[1].value == 7
