"""100 `echo` jobs on one host, from submit to the last verdict, against ReFrame's 100 cases."""

import sys
from statistics import median

from benchmarks.rig import lab, show, timed

JOBS, ROUNDS = 100, 5

REFRAME_SITE = """
site_configuration = {
    "systems": [{"name": "here", "hostnames": [".*"], "partitions": [
        {"name": "local", "scheduler": "local", "launcher": "local", "environs": ["builtin"]}]}],
    "general": [{"poll_rate_max": 1000}],
    "logging": [{"level": "info", "handlers": [{"type": "file", "name": "log", "level": "info"}]}],
}
"""
REFRAME_CHECK = """
import reframe as rfm
import reframe.utility.sanity as sn

@rfm.simple_test
class Echo(rfm.RunOnlyRegressionTest):
    number = parameter(range({}))
    valid_systems = valid_prog_environs = ["*"]
    executable, executable_opts = "echo", ["hello"]

    @sanity_function
    def said_it(self):
        return sn.assert_found("hello", self.stdout)
"""


def reframe(fleet, cases):
    site, check = (
        fleet.write("site.py", REFRAME_SITE),
        fleet.write("check.py", REFRAME_CHECK.format(cases)),
    )
    argv = (
        "reframe",
        "-C",
        site,
        "-c",
        check,
        "-r",
        "--exec-policy=serial",
        "--report-file=report",
    )
    return timed(lambda: fleet.run(*argv, env={"HOME": str(fleet.folder)}))


def tracefleet(fleet):
    file = fleet.batch(["echo", "hello"], repeats=JOBS)

    def batch():
        assert fleet.api.wait(fleet.api.submit(file).batch).good == JOBS

    return timed(batch) / JOBS * 1000


def measure(*, s3):
    with lab(s3=s3) as fleet:
        fleet.host(), fleet.parser(), fleet.controller()
        tracefleet(fleet.ready())
        ours, theirs = [], []
        for _ in range(ROUNDS):
            ours.append(tracefleet(fleet))
            if not s3:
                # Its start-up is taken off, as our workers are already running.
                theirs.append((reframe(fleet, JOBS + 1) - reframe(fleet, 1)) / JOBS * 1000)
    return median(ours), theirs and median(theirs)


if __name__ == "__main__":
    ours, theirs = measure(s3=False)
    figures = f"{ours:.1f} ms a job; ReFrame {theirs:.1f} ms a case; {ours / theirs:.2f} x"
    show("file:// store", figures, "1.0 x", ours <= theirs)
    if "--no-s3" not in sys.argv:
        show("SeaweedFS on the same machine", f"{measure(s3=True)[0]:.1f} ms a job")
