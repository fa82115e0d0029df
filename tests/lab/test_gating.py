# `new` is slower, `flaky` crashes in its first four runs, and `garbled` never prints a rate.
SCRIPT = """
case $1 in
  new) echo rate 70 ;;
  flaky) echo >> "$0"; [ $(wc -l < "$0") -gt 4 ] || kill -SEGV $$; echo rate 100 ;;
  garbled) echo oops ;;
  *) echo rate 100 ;;
esac
"""


def test_the_gate_fails_slow_and_crashing_builds_even_after_a_retry(fleet):
    fleet.host(), fleet.parser()
    template = {
        "params": {"build": {"type": "str"}},
        "metrics": {"rate": {"pattern": r"rate (\d+)", "better": "higher"}},
    }
    argv = ["sh", "-c", SCRIPT, fleet.folder / "runs-of-flaky", "{{ build }}"]
    builds = ["old", "new", "flaky", "garbled"]
    batch = fleet.api.submit(fleet.batch(argv, template, repeats=5, matrix={"build": builds})).batch
    fleet.verdicts(batch)
    fleet.api.retry(batch)
    fleet.verdicts(batch)

    flags = ("--metric", "rate", "--fail-on-regression", "2%")
    out = fleet.run("tracefleet", "compare", batch, *flags, status=1).stdout

    assert "FAILED: rate build=new: a regression of -30.0%" in out
    assert "FAILED: build=flaky: failed in 4 of 5 runs, against 0 of 5" in out
    assert "FAILED: build=garbled: failed in 5 of 5 runs, against 0 of 5" in out
