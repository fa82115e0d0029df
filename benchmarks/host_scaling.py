"""A batch of 64 one-second sleeps on 1 to 16 hosts, all of them processes on this machine."""

from benchmarks.rig import lab, show, timed

JOBS = 64

if __name__ == "__main__":
    with lab() as fleet:
        fleet.parser(), fleet.controller()
        for hosts in (1, 2, 4, 8, 16):
            for number in range(hosts // 2, hosts):
                fleet.host(f"h{number}")
            file = fleet.ready().batch(["sleep", "1"], repeats=JOBS)
            seconds = timed(lambda file=file: fleet.verdicts(fleet.api.submit(file).batch))
            show(f"{hosts} hosts", f"{seconds:.1f} s; {JOBS / hosts / seconds:.0%} of ideal speed")
