"""hyperfine's `--export-json`, or else its console output."""

from collections import Counter
from typing import Any

from tracefleet_worker.parser.metrics.benchmarks.printout import Printout, first, has
from tracefleet_worker.parser.metrics.benchmarks.results import CUT_SHORT, NUMBER, Figure, Results

TIME = Figure("time", "s", "lower")
USER_TIME, SYSTEM_TIME = Figure("user_time", "s"), Figure("system_time", "s")

_HEADING = r"Benchmark #?\d+: "
# With --show-output, the command's last line may run into this one.
_TIMES = rf"Time \((?:mean|abs)[^)\n]{{0,9}}\): ({NUMBER}) (\S+)"
_CPU_TIMES = rf"\[User: ({NUMBER}) (\S+), System: ({NUMBER}) (\S+)\]"
_ABORTED = r"^Error: (?:Command terminated|The \w+ command terminated|Failed to run command).*"


def read(printout: Printout) -> Results | None:
    results = Results()
    exports = [
        document["results"]
        for document in printout.objects("results")
        if isinstance(document["results"], list)
        and any(has(row, "command", "mean") for row in document["results"])
    ]
    if exports:
        # Sent to stdout, the export may be repeated as it grows.
        for rows, later in zip(exports, [*exports[1:], []], strict=True):
            if later[: len(rows)] != rows:
                _add_export(results, rows)
    elif first(f"^{_HEADING}", printout.text) and first(f"{_TIMES}|{_ABORTED}", printout.text):
        for section in printout.sections(_HEADING):
            _add_section(results, section)
    else:
        return None
    if aborted := first(_ABORTED, printout.text):
        results.invalid = aborted[0]
    return results


def _add_export(results: Results, rows: list[dict[str, Any]]) -> None:
    uses = Counter(row["command"] for row in rows)
    for row in rows:
        name = row["command"]
        if uses[name] > 1 and (parameters := row.get("parameters")):
            name += f" ({', '.join(f'{k} = {v}' for k, v in sorted(parameters.items()))})"
        codes = row.get("exit_codes", [])
        if failed := [code for code in codes if code != 0]:
            how = "a signal" if failed[0] is None else f"status {failed[0]}"
            results.fail(name, f"{len(failed)} of {len(codes)} runs failed, the first with {how}")
        results.add(name, TIME, row["mean"])
        for figure, key in ((USER_TIME, "user"), (SYSTEM_TIME, "system")):
            if key in row:
                results.add(name, figure, row[key])


def _add_section(results: Results, section: str) -> None:
    name = section.partition("\n")[0].partition(": ")[2]
    time, cpu = first(_TIMES, section), first(_CPU_TIMES, section)
    if not (time and cpu):
        results.incomplete = f"{CUT_SHORT}: {name} has no time"
        return
    if "Warning: Ignoring non-zero exit code" in section:
        results.fail(name, "the command failed")
    results.add(name, TIME, time[1], time[2])
    results.add(name, USER_TIME, cpu[1], cpu[2])
    results.add(name, SYSTEM_TIME, cpu[3], cpu[4])
