"""Start-up of the commands and of their peers, and the whole demo."""

from statistics import median

from benchmarks.rig import scratch, show, timed
from tests.harness.shell import Shell

PROGRAMS = (
    "tracefleet",
    "tracefleet-worker",
    "experiment",
    "trace-run",
    "pattern-trace",
    "pto-sync",
)

if __name__ == "__main__":
    with scratch() as folder, Shell(folder) as shell:

        def milliseconds(*argv):
            return median(timed(lambda: shell.run(*argv)) for _ in range(11)) * 1000

        for peer in ("benchexec", "reframe"):
            show(f"{peer} --help", f"{milliseconds(peer, '--help'):.0f} ms")
        worst, program = max((milliseconds(program, "--help"), program) for program in PROGRAMS)
        show(f"{program} --help, the slowest", f"{worst:.0f} ms", "150 ms", worst < 150)
        status = milliseconds("trace-status", "--host-config", shell.host_file("h"))
        show("trace-status", f"{status:.0f} ms", "300 ms", status < 300)
        demo = timed(lambda: shell.run("tracefleet", "demo"))
        show("tracefleet demo", f"{demo:.1f} s", "30 s", demo < 30)
