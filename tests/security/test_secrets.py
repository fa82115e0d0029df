"""Secrets reach a program through its env, and nothing that leaves the host holds them."""

import json
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.machine import wait_for
from tests.harness.shell import engine_of
from tracefleet import InputError
from tracefleet_shared.chunks import CHUNK
from tracefleet_shared.spec.host import HostConfig, load_host
from tracefleet_shared.spec.template_file import TemplateFile
from tracefleet_worker.host.engine.secrets.masking import Mask, MaskedStream
from tracefleet_worker.host.engine.secrets.reading import read_secret

SECRET = "kq7Zr-w0rd/9x+Vb"
STARS = "*" * len(SECRET)
ENV = {"TOKEN": "{{ secret.token }}", "OUT": "{{ run.output }}"}


def shell_command(script, **keys):
    return {"argv": ["sh", "-c", script], "env": ENV} | keys


def secrets_in(shell):
    return {"token": {"file": str(shell.write("token", SECRET + "\n"))}}


def leaks(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    found = [path for path in files if SECRET[:5].encode() in path.read_bytes()]
    return found + [path for path in folder.rglob("*") if SECRET[:5] in path.name]


@given(
    st.lists(st.text("ab", min_size=2, max_size=6), min_size=1, max_size=3),
    st.text("abc", max_size=40),
    st.sets(st.integers(0, 40)),
)
def test_output_is_masked_alike_however_it_is_split(secrets, text, cuts):
    stream = MaskedStream(Mask(secrets))
    pieces = [text[a:b].encode() for a, b in pairwise([0, *sorted(cuts), 40])]
    hidden = {
        start + offset
        for secret in secrets
        for start in range(len(text))
        if text.startswith(secret, start)
        for offset in range(len(secret))
    }
    expected = "".join("*" if place in hidden else letter for place, letter in enumerate(text))
    assert b"".join([*map(stream.feed, pieces), stream.rest()]).decode() == expected


def test_other_forms_and_a_file_s_chunks(tmp_path):
    key = 'first line of "a" key\nsecond line of the këy'
    mask = Mask([SECRET, key])
    for text in (json.dumps(key)[1:-1], "kq7Zr-w0rd%2F9x%2BVb", key.split("\n")[1]):
        assert set(mask.text(text)) == {"*"}
    (path := tmp_path / "file").write_text("." * (CHUNK - 3) + SECRET + " 12 " + SECRET[:-1])
    assert mask.file(path, lambda: False) is None
    assert mask.file(path, lambda: True) is True
    assert path.read_text() == "." * (CHUNK - 3) + STARS + " 12 " + STARS[:-1]
    assert mask.file(path, lambda: True) is False


def test_a_secret_reaches_the_programs_and_leaves_the_host_nowhere(fleet, redis_server):
    fleet.host("h1", secrets=secrets_in(fleet)), fleet.host("h2"), fleet.parser()
    halves = 'printf "a %.7s" "$TOKEN"; sleep 0.2; echo "${TOKEN#???????} b"'
    files = 'env > "$OUT/env"; mkdir -p "$OUT/$TOKEN/in"; touch "$OUT/$TOKEN/in/file"'
    template = {
        "params": {"status": {"type": "int"}},
        "prepare": [shell_command(halves, cache=True, env={"TOKEN": ENV["TOKEN"]})],
        # Its marker ends as the secret begins, and nothing follows.
        "workload": shell_command(
            f'{files}; echo length ${{#TOKEN}}; printf "$TOKEN ok"; exec sleep 60',
            ready={"marker": " ok"},
            until="load",
        ),
        "load": shell_command('echo "error: $TOKEN"; exit {{ status }}'),
        "metrics": {"length": {"pattern": r"length (\d+)"}},
    }
    batch = fleet.ready().submit(template=template, matrix={"status": [0, 1]}, order="written")
    good, failed = fleet.verdicts(batch)
    assert (good.good, good.host, good.metrics["length"].value) == (True, "h1", len(SECRET))
    assert f"error: {STARS}" in failed.reason
    log = b"".join(fleet.api.logs(good.job)).decode()
    assert f"a {STARS} b\n" in log
    assert log.endswith(f"{STARS} ok")

    run = Path(fleet.api.fetch(batch, got := fleet.folder / "got")[0].path)
    assert f"TOKEN={STARS}\n" in (run / "output/env").read_text()
    record = json.loads((run / "run.json").read_text())
    assert record["masked"] == ["output/env"]
    assert f"output/{STARS}/in/file" in record["dropped"]
    assert not leaks(got) + leaks(fleet.folder / "store")
    hashes = [
        k
        for k in redis_server.command("KEYS", "tf:*")
        if "hash" in str(redis_server.command("TYPE", k))
    ]
    stored = str([redis_server.command("HGETALL", key) for key in hashes])
    assert "secret.token" in stored
    assert SECRET[:5] not in stored

    lacking = fleet.submit(template=template, params={"status": 0}, hosts={"names": ["h2"]})
    assert "h2 lacks secret:token" in fleet.api.status(lacking).waiting[0]
    (fleet.folder / "token").unlink()
    [gone] = fleet.verdicts(fleet.submit(template=template, params={"status": 0}))
    assert "the secret token" in gone.reason


def test_a_killed_engine_s_run_keeps_only_its_logs(shell):
    host = shell.host_file("h", perf="", secrets=secrets_in(shell))
    script = f'echo "$TOKEN" | tee "$OUT/file"; touch {shell.folder}/written; sleep 60'
    template = shell.write("t.toml", {"workload": shell_command(script)})
    process = shell.start("experiment", "run", template, "--host-config", host)
    wait_for((shell.folder / "written").exists)
    [log] = shell.folder.rglob("workload.log")
    wait_for(lambda: log.read_text() == f"{STARS}\n")
    engine_of(process).kill()
    process.wait(60)
    verdict = shell.json("experiment", "show", log.parent, status=1)
    assert (verdict["capture"], verdict["integrity"]) == ("interrupted", "valid")
    assert not leaks(log.parent)


@pytest.mark.parametrize(
    "workload",
    [
        {"argv": ["echo", "{{ secret.token }}"]},
        {"argv": ["true"], "env": {"PATH": "{{ secret.token }}"}},
        {"argv": ["true"], "requires": ["{{ secret.token }}"]},
        {"argv": ["true"], "ready": {"marker": "{{ secret.token }}"}},
    ],
)
def test_a_secret_is_refused_outside_env(shell, workload):
    with pytest.raises(InputError, match=r"secret.*env"):
        TemplateFile(shell.write("t.toml", {"workload": workload})).plan({})


def test_a_parameter_cannot_ask_for_a_secret(shell):
    workload = {"argv": ["echo", "{{ word }}"], "env": {"WORD": "{{ word }}"}}
    path = shell.write("t.toml", {"params": {"word": {"type": "str"}}, "workload": workload})
    assert not TemplateFile(path).plan({"word": "{{ secret.token }}"}).needs


def test_files_as_people_save_them(shell):
    config = HostConfig.model_validate({"secrets": secrets_in(shell)})
    path = shell.folder / "token"
    for data in (SECRET.encode(), f"\ufeff{SECRET}\r\n".encode(), f"{SECRET}\n\n".encode("utf-16")):
        path.write_bytes(data)
        assert read_secret(config, "token") == SECRET
    for data, cause in (
        (b"\n", "too short"),
        (b"12345678", "too short"),
        (b"binary\xff\xfe", "not text"),
        (b"long" * 20_000, "64 KiB"),
    ):
        path.write_bytes(data)
        with pytest.raises(InputError, match=cause):
            read_secret(config, "token")
    for keys in ({"secrets": {"token": SECRET}}, {"env": {"T": "{{ secret.token }}"}}):
        with pytest.raises(InputError, match=r"in a file|only the env") as caught:
            load_host(shell.host_file("h", **keys))
        assert SECRET not in str(caught.value)
