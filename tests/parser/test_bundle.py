import io
import os
import random
import subprocess
import tarfile

import pytest
import zstandard

from tracefleet_shared.evidence import bundle
from tracefleet_shared.evidence.seal import seal, verify
from tracefleet_shared.stored import DamagedError

LIMIT = 1 << 24


@pytest.fixture
def sealed(echo):
    echo.files |= {f"output/{'长' * 80}/a b\n": "x", "output/empty": "", "analysis/report.md": "y"}
    echo.sealed()
    (echo.path / os.fsdecode(b"output/\xff")).write_bytes(b"z")
    return echo.path, seal(echo.path)


def member(name, kind=tarfile.REGTYPE, size=0, **fields):
    header = tarfile.TarInfo(name)
    header.type, header.size = kind, size
    for key, value in fields.items():
        setattr(header, key, value)
    return header.tobuf(tarfile.PAX_FORMAT if "pax_headers" in fields else tarfile.GNU_FORMAT)


def archive(*members):
    return [zstandard.compress(b"".join(members) + bytes(1024))]


def test_round_trip_at_exactly_the_limit(sealed, tmp_path):
    run, digest = sealed
    bundle.unpack(bundle.pack(run), tmp_path / "out", bundle.unpacked_size(run))
    assert verify(tmp_path / "out", digest).integrity == "valid"
    assert not (tmp_path / "out" / "analysis").exists()
    with pytest.raises(DamagedError, match="more than"):
        bundle.unpack(bundle.pack(run), tmp_path / "less", bundle.unpacked_size(run) - 1)


@pytest.mark.parametrize("layout", ["gnu", "pax"])
def test_plain_tar_unpacks_and_repacks(sealed, tmp_path, layout):
    run, digest = sealed
    (by_tar := tmp_path / "tar").mkdir()
    plain = zstandard.ZstdDecompressor().decompressobj().decompress(b"".join(bundle.pack(run)))
    subprocess.run(["tar", "-x"], input=plain, cwd=by_tar, check=True)
    assert verify(by_tar, digest).integrity == "valid"
    argv = ["tar", "-c", f"--format={layout}", "."]
    repacked = subprocess.run(argv, cwd=run, check=True, capture_output=True).stdout
    bundle.unpack([zstandard.compress(repacked)], tmp_path / "out", LIMIT)
    assert verify(tmp_path / "out", digest).integrity == "valid"
    assert not (tmp_path / "out" / "analysis").exists()


def test_pack_pauses_after_each_mebibyte_however_well_it_compresses(echo):
    echo.files["output/zeros"] = bytes(8 << 20)
    assert len(list(bundle.pack(echo.sealed()))) >= 8


HOSTILE = {
    "parent": [member("a/../../x")],
    "absolute": [member("/x")],
    "pax escape": [member("x", pax_headers={"path": "../x"})],
    "pax size": [member("x", pax_headers={"size": "-1"})],
    "pax sparse": [member("x", pax_headers={"GNU.sparse.size": "9"})],
    "symlink": [member("x", tarfile.SYMTYPE, linkname="..")],
    "hard link": [member("x"), member("y", tarfile.LNKTYPE, linkname="x")],
    "device": [member("x", tarfile.CHRTYPE)],
    "pipe": [member("x", tarfile.FIFOTYPE)],
    "sparse": [member("x", tarfile.GNUTYPE_SPARSE)],
    "duplicate": [member("x"), member("./x")],
    "file then folder": [member("x"), member("x/y")],
    "folder then file": [member("x/y"), member("x")],
    "root": [member(".")],
    "analysis": [member("analysis")],
    "huge": [member("x", size=1 << 60)],
    "negative": [member("x", size=-1)],
    "huge header": [member("x", tarfile.GNUTYPE_LONGNAME, size=1 << 40)],
    "endless headers": [member("x", tarfile.XHDTYPE)] * 9,
    "long name": [member("x" * 300)],
    "deep": [member("a/" * 300 + "x")],
    "bad checksum": [b"y" + member("x")[1:]],
    "second archive": [member("x"), bytes(1024), member("y")],
    "endless padding": [member("x"), bytes(4 << 20)],
}


@pytest.mark.parametrize("members", HOSTILE.values(), ids=HOSTILE)
def test_hostile_bundle_is_refused(tmp_path, members):
    with pytest.raises(DamagedError):
        bundle.unpack(archive(*members), tmp_path / "in" / "out", LIMIT)
    assert [path.name for path in (tmp_path / "in").iterdir()] == ["out"]


def test_too_many_members_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "MEMBER_LIMIT", 10)
    with pytest.raises(DamagedError, match="too many"):
        bundle.unpack(archive(*(member(f"{n}/{n}/x") for n in range(4))), tmp_path, LIMIT)


def test_cut_extended_or_changed_bundle_never_unpacks_to_something_else(sealed, tmp_path):
    run, digest = sealed
    whole = b"".join(bundle.pack(run))
    ends = [*range(0, len(whole), 37), *range(len(whole) - 30, len(whole))]
    for index, data in enumerate([*(whole[:end] for end in ends), whole + b"\0", whole + whole]):
        with pytest.raises(DamagedError):
            bundle.unpack([data], tmp_path / f"cut{index}", LIMIT)
    for index in random.Random(1).sample(range(len(whole)), 60):
        changed = io.BytesIO(whole[:index] + bytes([whole[index] ^ 4]) + whole[index + 1 :])
        try:
            bundle.unpack(changed, tmp_path / str(index), LIMIT)
        except DamagedError:
            continue
        assert verify(tmp_path / str(index), digest).integrity == "valid"


@pytest.mark.parametrize("error", [ConnectionResetError(), FileExistsError(17, ""), ValueError()])
def test_errors_of_the_source_pass_through(echo, tmp_path, error):
    echo.files["output/noise"] = random.Random(1).randbytes(3 << 20)

    def chunks():
        yield next(bundle.pack(echo.sealed()))
        raise error

    with pytest.raises(type(error)) as caught:
        bundle.unpack(chunks(), tmp_path / "out", LIMIT)
    assert caught.value is error
