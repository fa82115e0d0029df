"""What 2,000 batches that wait for other hosts cost a host, the controller and Redis."""

import time
from statistics import median

from benchmarks.rig import lab, show
from tests.harness.machine import wait_for
from tests.harness.shell import engine_of

BATCHES, JOBS, ROUNDS, IDLE_SECONDS = 2000, 40, 5, 20


def cpu(pids):
    return sum(time.clock_gettime((~pid << 3) | 2) for pid in pids)


class Measured:
    def __init__(self, fleet, batches):
        file = fleet.batch(name="elsewhere", hosts={"tags": ["absent"]})
        for _ in range(batches):
            fleet.api.submit(file)
        self.fleet, self.host = fleet, fleet.host()
        self.services = [fleet.controller().pid, fleet.redis.process.pid]
        fleet.parser()
        fleet.ready()
        self.job_ms()

    def job_ms(self):
        fleet, pids = self.fleet, [self.host.pid, engine_of(self.host).pid]
        before, batch = cpu(pids), fleet.submit(repeats=JOBS)
        wait_for(lambda: time.sleep(0.2) or fleet.redis.command("ZSCORE", "tf:closed", batch))
        return (cpu(pids) - before) / JOBS * 1000


if __name__ == "__main__":
    with lab() as one, lab() as other:
        labs = Measured(one, 0), Measured(other, BATCHES)
        # In turn, so that the machine's moods hit both alike.
        rounds = [[each.job_ms() for each in labs] for _ in range(ROUNDS)]
        before = [cpu(each.services) for each in labs]
        time.sleep(IDLE_SECONDS)
        used = [cpu(each.services) - start for each, start in zip(labs, before, strict=True)]
    none, many = map(median, zip(*rounds, strict=True))
    figures = f"{many:.1f} ms, against {none:.1f} ms with none ({many / none:.2f}x)"
    show("a host's CPU time for a job", figures, "1.5x", many <= 1.5 * none)
    none, many = (100 * seconds / IDLE_SECONDS for seconds in used)
    figures = f"{many:.1f} % of a core, against {none:.1f} % with none"
    show("the idle controller and Redis", figures, "5 %", many <= 5)
