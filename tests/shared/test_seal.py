import hashlib
import os
import subprocess

import pytest

from tracefleet_shared.evidence.seal import SEAL, seal, verify
from tracefleet_worker.host.engine.sealing.sealer import seal_run

NAMES = [
    "plain",
    " two  spaces ",
    "back\\slash",
    "new\nline",
    "(a) = b",
    "数据/x",
    os.fsdecode(b"\xff"),
]
EMPTY = hashlib.sha256().hexdigest()


@pytest.fixture
def run(tmp_path):
    (tmp_path / "数据").mkdir()
    for name in NAMES:
        (tmp_path / name).write_bytes(os.fsencode(name))
    (tmp_path / "large").write_bytes(os.urandom(3 << 20))
    return tmp_path


def test_sha256sum_accepts_the_seal_whatever_the_names(run):
    digest = seal(run)
    subprocess.run(["sha256sum", "--strict", "--quiet", "-c", SEAL], cwd=run, check=True)
    (run / "analysis").mkdir()
    (run / "analysis/report.md").write_text("derived")
    found = verify(run, digest)
    assert (found.integrity, found.files.verified) == ("valid", 8)


@pytest.mark.parametrize("style", [["--tag"], ["--binary"], []])
def test_a_list_that_sha256sum_wrote_is_read_as_people_save_it(run, style):
    names = [f"./{name}" for name in (*NAMES, "large")]
    listing = subprocess.run(
        ["sha256sum", *style, *names], cwd=run, check=True, capture_output=True
    ).stdout
    (run / SEAL).write_bytes(b"# by hand\n\n" + listing.rstrip().replace(b"\n", b"\r\n"))
    assert verify(run).integrity == "valid"


@pytest.mark.parametrize(
    "line", [f"{EMPTY}  ../x", f"{EMPTY}  /etc/x", f"{EMPTY}  plain", EMPTY[:30]]
)
def test_escapes_duplicates_and_a_cut_line_are_invalid(run, line):
    seal(run)
    with (run / SEAL).open("a") as file:
        file.write(line)
    assert "damaged" in verify(run).files.problem


def test_a_run_that_was_edited_and_sealed_again_is_invalid_against_its_first_seal(run):
    assert verify(run).integrity == "unsealed"
    first = seal(run)
    (run / "plain").write_text("forged")
    seal(run)
    assert (verify(run).integrity, verify(run, first).integrity) == ("valid", "invalid")


def test_a_seal_of_endless_lines_is_refused_before_it_is_split(run):
    (run / SEAL).write_bytes(b"\n" * 1_000_000)
    assert "more than 100,000 files" in verify(run).files.problem


def test_a_host_writes_no_seal_that_is_too_large_to_read(tmp_path, monkeypatch):
    monkeypatch.setattr("tracefleet_shared.evidence.seal.SEAL_LIMIT", 2000)
    for number in range(20):
        (tmp_path / f"{number:0200}").touch()
    seal_run(tmp_path, None)
    found = verify(tmp_path)
    assert (found.integrity, found.files.verified) == ("valid", 7)


def test_a_link_in_a_files_place_is_a_change(run, tmp_path_factory):
    seal(run)
    (run / "plain").symlink_to((run / "plain").rename(tmp_path_factory.mktemp("away") / "plain"))
    assert verify(run).files.changed == ["plain"]
