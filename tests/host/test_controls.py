import struct

import pytest

from tests.harness.machine import alive, skip_or_fail
from tracefleet_worker.host.engine.system.facts import cpu_identity, reserved_memory

ADDRESS = 0x1A4


def command_control(folder, name, write='echo "$1" > "$0"'):
    (path := folder / name).write_text("1\n")
    return {
        "kind": "command",
        "read": ["cat", path],
        "write": ["sh", "-c", f'echo {name} "$1" >> {folder}/writes; {write}', path, "{{ value }}"],
        "values": {"on": "1", "off": "0"},
    }


@pytest.fixture
def registers(bench):
    """Stand-in devices for three CPUs, of which two share a register as SMT siblings do."""
    vendor, family, _ = cpu_identity()
    if family is None:
        skip_or_fail("needs an x86 CPU")
    devices = [bench.folder / f"cpu/{cpu}/msr" for cpu in range(3)]
    for device, value in zip(devices, (0xF001, 0xA006), strict=False):
        bench.write(device, "").write_bytes(bytes(ADDRESS) + struct.pack("=Q", value))
    devices[2].parent.mkdir()
    devices[2].hardlink_to(devices[1])
    control = {
        "kind": "msr",
        "cpu": {"vendor": vendor, "family": family},
        "device_dir": bench.folder / "cpu",
        "address": ADDRESS,
        "mask": 0xF,
        "values": {"on": 0, "off": 0xF},
    }
    bench.configure({"prefetch": control})
    return control, lambda: [
        struct.unpack("=Q", path.read_bytes()[ADDRESS:])[0] for path in devices
    ]


def test_an_msr_is_set_inside_its_mask_and_each_cpu_gets_its_own_value_back(bench, registers):
    _, read = registers
    held = bench.hold(controls={"prefetch": "off"})
    assert read() == [0xF00F, 0xA00F, 0xA00F]
    status = bench.json("trace-status")["controls"]["prefetch"]
    assert (status["value"], status["note"]) == ("off", "as set by the run")
    [control] = bench.finish(held)["record"]["controls"]
    assert read() == [0xF001, 0xA006, 0xA006]
    assert control["before"] == control["restored"] == {"cpu0": "0x1", "cpu1": "0x6", "cpu2": "0x6"}


def test_an_msr_is_never_written_on_another_cpu(bench, registers):
    control, read = registers
    bench.configure({"prefetch": control | {"cpu": {"vendor": "HygonGenuine", "family": 9999}}})
    template = bench.template("true", controls={"prefetch": "off"})
    assert "HygonGenuine" in bench.run("experiment", "run", template, status=2).stderr
    assert read() == [0xF001, 0xA006, 0xA006]


def test_a_file_gets_back_the_choice_that_it_showed(bench):
    bench.knob.write_text("always [madvise] never\n")
    run = bench.experiment(bench.template(f"cat {bench.knob}", controls={"knob": "never"}))
    assert (run["log"], bench.knob.read_text()) == ("never\n", "madvise\n")


def test_a_pattern_sets_every_file_that_matches(bench):
    files = [bench.write(f"policy{n}/governor", text) for n, text in enumerate(("a", "b\n"))]
    bench.configure({"governor": {"kind": "file", "path": bench.folder / "policy*/governor"}})
    run = bench.experiment(bench.template(["cat", *files], controls={"governor": "fast"}))
    assert run["log"] == "fastfast\n"
    assert [file.read_text() for file in files] == ["a", "b\n"]


def test_controls_are_restored_in_reverse_order(bench):
    bench.configure({name: command_control(bench.folder, name) for name in "ab"})
    bench.experiment(bench.template("true", controls={"b": "off", "a": "off"}))
    assert (bench.folder / "writes").read_text().splitlines() == ["b 0", "a 0", "a 1", "b 1"]


def test_a_register_that_ignores_a_write_fails_the_capture(bench):
    bench.configure({"stuck": command_control(bench.folder, "stuck", write="true")})
    run = bench.experiment(
        bench.template("true", controls={"knob": "off", "stuck": "off"}), status=1
    )
    assert run["capture"] == "failed"
    assert "reads '1', not '0'" in run["reason"]
    assert run["record"]["workload"] is None
    assert bench.knob.read_text() == "on\n"


def test_a_change_by_something_else_is_recorded_and_undone(bench):
    run = bench.experiment(
        bench.template(f"echo odd > {bench.knob}", controls={"knob": "off"}), status=1
    )
    assert (run["capture"], run["analysis"]) == ("succeeded", "unusable")
    assert list(run["record"]["controls"][0]["at_end"].values()) == ["odd"]
    assert bench.knob.read_text() == "on\n"


@pytest.mark.parametrize("mended", [True, False])
def test_a_failed_restore_quarantines_the_host_until_a_person_recovers_it(bench, mended):
    jam = bench.folder / "jam"
    write = f'[ ! -e {jam} ] && echo "$1" > "$0"'
    bench.configure({"smn": command_control(bench.folder, "smn", write)})
    harmless = bench.template("true")

    run = bench.experiment(
        bench.template(f"touch {jam}", controls={"knob": "off", "smn": "off"}), status=1
    )

    assert "quarantined" in run["reason"]
    assert bench.knob.read_text() == "on\n"
    assert "smn" in bench.json("trace-status")["quarantine"]["reason"]
    assert "experiment recover" in bench.run("experiment", "run", harmless, status=75).stderr
    bench.run("experiment", "recover", status=75)
    if mended:
        assert "quarantined" in bench.run("trace-run", "--", "rm", jam).stderr
    bench.run("experiment", "recover", *([] if mended else ["--force"]))
    assert (bench.folder / "smn").read_text() == ("1\n" if mended else "0\n")
    bench.experiment(harmless)
    assert bench.json("experiment", "show", run["path"], status=1)["integrity"] == "valid"


def test_a_failed_restore_does_not_spare_the_process_tree(bench):
    bench.configure({"smn": command_control(bench.folder, "smn", '[ "$1" = 0 ] && echo 0 > "$0"')})
    template = bench.template(
        "setsid -f sh -c 'echo $$; exec sleep 600'; exec sleep 600",
        workload={"ready": {"marker": r"\d\n"}, "lease": "stages", "until": "stages"},
        stages=[{"name": "pmu", "collector": "pmu", "duration": 0.05}],
        controls={"smn": "off"},
    )
    run = bench.experiment(template, status=1)
    assert (run["integrity"], alive(int(run["log"]))) == ("valid", False)


@pytest.mark.parametrize(
    ("controls", "words"),
    [({"knb": "off"}, "did you mean 'knob'"), ({"a": "of"}, "'off'"), ({"knob": "--x"}, "--x")],
)
def test_an_unknown_control_or_value_is_refused_before_anything_changes(bench, controls, words):
    bench.configure({"a": command_control(bench.folder, "a")})
    assert (
        words
        in bench.run(
            "experiment", "run", bench.template("true", controls=controls), status=2
        ).stderr
    )
    assert not bench.runs()


def test_a_host_with_no_controls_is_told_how_to_get_them(shell):
    host = ("--host-config", shell.host_file("h"))
    said = shell.run("experiment", "run", "simulated-hygon-trace", *host, status=2).stderr
    assert 'add [controls.prefetch], or simulate = "hygon"' in said


def test_reserved_memory_is_read_from_the_kernel_command_line():
    assert reserved_memory(r"quiet memmap=4G\$0x100000000,1M@2M memmap=64K$16M") == [
        {"start": 1 << 32, "bytes": 4 << 30},
        {"start": 16 << 20, "bytes": 64 << 10},
    ]
