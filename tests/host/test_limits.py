"""Whatever a host seals, a parser unpacks as valid: this release's, and the first one's."""

import json
import os
import random
import subprocess

import pytest

from tests.harness.releases import first_release
from tracefleet_shared.evidence import bundle, seal
from tracefleet_shared.stored import DamagedError
from tracefleet_worker.host.engine.sealing import sieve as sifting
from tracefleet_worker.host.engine.sealing.sealer import OWN_BYTES, seal_run

MODULES = {"bundle": bundle, "seal": seal}
NAMES = [
    "a",
    "b",
    "analysis",
    "SHA256SUMS",
    ".dot",
    "长" * 80,
    "n" * 255,
    "a b\n",
    "\\",
    "\r",
    "\udcff",
]
UNPACK = """
from pathlib import Path
from tracefleet_shared.evidence import bundle, seal
import json, tempfile
for line in sys.stdin:
    path, size, digest, limits = json.loads(line)
    for name, value in limits.items():
        module, constant = name.split(".")
        assert hasattr(globals()[module], constant)
        setattr(globals()[module], constant, value)
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as out:
        bundle.unpack([Path(path).read_bytes()], Path(out), size)
        print(seal.verify(Path(out), digest).integrity)
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return first_release(tmp_path_factory.mktemp("released"))


def fill(run, chance):
    folders, files = [run / "output"], []
    folders[0].mkdir(parents=True)
    (run / "events.jsonl").write_text("{}\n")
    for _ in range(chance.randrange(60)):
        path = chance.choice([*folders, folders[-1], folders[-1], run]) / chance.choice(NAMES)
        if len(os.fsencode(path)) > 3000 or os.path.lexists(path):
            continue
        match chance.choice(["folder", "folder", "file", "file", "sparse", "hard", "soft", "pipe"]):
            case "folder":
                path.mkdir(), folders.append(path)
            case "hard" if files:
                path.hardlink_to(chance.choice(files))
            case "soft":
                path.symlink_to(run)
            case "pipe":
                os.mkfifo(path)
            case kind:
                path.write_bytes(chance.randbytes(chance.randrange(3000))), files.append(path)
                if kind == "sparse":
                    os.truncate(path, chance.randrange(200_000))


def small_limits(chance):
    """One or two limits that such a run can reach."""
    limits = {
        "bundle.MEMBER_LIMIT": chance.randrange(4, 25),
        "bundle.DEPTH_LIMIT": chance.randrange(1, 6),
        "bundle._NAMES_LIMIT": chance.randrange(50, 3000),
        "bundle.SIZE_LIMIT": OWN_BYTES + seal.SEAL_LIMIT + chance.randrange(5000, 200_000),
        "seal.FILE_LIMIT": chance.randrange(2, 10),
        "seal.SEAL_LIMIT": chance.randrange(200, 3000),
    }
    return dict(chance.sample(sorted(limits.items()), chance.randrange(3))), limits


def value_of(name):
    module, constant = name.split(".")
    return getattr(MODULES[module], constant)


def test_whatever_is_sealed_unpacks_as_valid(tmp_path, monkeypatch, released):
    orders, cut = [], 0
    for number in range(150):
        chance = random.Random(number)
        fill(run := tmp_path / "runs/ada/test" / str(number), chance)
        chosen, known = small_limits(chance)
        with monkeypatch.context() as patch:
            for name, value in chosen.items():
                patch.setattr(f"tracefleet_shared.evidence.{name}", value)
            plain = sum(path.is_file() for path in (run / "output").rglob("*"))
            digest = seal_run(run, None)
            cut += plain > sum(path.is_file() for path in (run / "output").rglob("*"))
            (packed := tmp_path / f"{number}.zst").write_bytes(b"".join(bundle.pack(run)))
            size = bundle.unpacked_size(run)
            bundle.unpack([packed.read_bytes()], tmp_path / str(number), size)
            assert seal.verify(tmp_path / str(number), digest).integrity == "valid", number
            orders.append([str(packed), size, digest, {name: value_of(name) for name in known}])
    assert 30 < cut < 120
    given = "".join(json.dumps(order) + "\n" for order in orders)
    said = subprocess.check_output(released.python(UNPACK), input=given, text=True)
    assert said.split() == ["valid"] * len(orders)


def test_no_limit_is_above_the_first_releases(released):
    _, names = small_limits(random.Random(0))
    code = f"from tracefleet_shared.evidence import bundle, seal; print({', '.join(names)})"
    theirs = map(int, subprocess.check_output(released.python(code)).split())
    assert all(value_of(name) <= limit for name, limit in zip(names, theirs, strict=True))


def test_a_flooded_folder_is_dropped_unread_and_its_neighbours_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "MEMBER_LIMIT", 20)
    (flood := tmp_path / "output/flood").mkdir(parents=True)
    for path in (tmp_path / "output/result", *(flood / str(n) for n in range(100))):
        path.touch()
    (sieve := sifting.Sieve(tmp_path, bundle.Allowance())).sift()
    assert (list(sieve.files), sieve.dropped) == (["output/result"], ["output/flood"])
    assert "too many" in sieve.lost[1]


def test_hard_links_count_against_the_limit_on_unwritten_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(sifting, "UNWRITTEN_LIMIT", 2000)
    (tmp_path / "0").write_bytes(b"x" * 1000)
    for number in range(1, 5):
        (tmp_path / str(number)).hardlink_to(tmp_path / "0")
    (sieve := sifting.Sieve(tmp_path, bundle.Allowance())).sift()
    assert (list(sieve.files), sieve.dropped) == (["0", "1", "2"], ["3", "4"])


def test_a_run_that_an_earlier_release_sealed_past_the_limits_is_not_packed(tmp_path):
    (deep := tmp_path / ("d/" * 200)).mkdir(parents=True)
    (deep / "file").touch()
    seal.seal(tmp_path)
    with pytest.raises(DamagedError, match="more than 200 levels"):
        bundle.pack(tmp_path)
