"""Signatures and lists of signers mean what they mean to the real ssh-keygen."""

import base64
import subprocess
import sys
import tempfile
from datetime import UTC, datetime

import pytest

from tests.harness.machine import need, wait_for
from tracefleet_shared.errors import InputError
from tracefleet_shared.signing.keys import SigningKey, UntrustedError, fingerprint, key_of
from tracefleet_shared.signing.signers import Signers

DATA = b"some content\n"
TYPES = ["ed25519 256", "ecdsa 256", "ecdsa 384", "ecdsa 521", "rsa 2048"]


def accepted(listing, name, signature):
    try:
        key = key_of(signature, DATA, "tracefleet")
        return bool(Signers(listing).owner(key, "tracefleet", datetime.now(UTC), name))
    except UntrustedError:
        return False


@pytest.mark.parametrize("kind", TYPES)
def test_each_checks_what_the_other_signs(keys, kind):
    path = keys.make("h1", "-t", kind.split()[0], "-b", kind.split()[1])
    listing, ours = keys.listing("h1"), SigningKey(path).sign(DATA, "tracefleet")
    assert keys.accepts(listing, "h1", ours, DATA)
    assert not keys.accepts(listing, "h1", ours, DATA + b"x")
    assert "ecdsa" in kind or ours == keys.sign("h1", DATA)
    for digest in ("sha256", "sha512"):
        theirs = keys.sign("h1", DATA, "tracefleet", "-O", f"hashalg={digest}")
        assert accepted(listing, "h1", theirs)
        with pytest.raises(UntrustedError, match="other content"):
            key_of(theirs, DATA + b"x", "tracefleet")
        with pytest.raises(UntrustedError, match="namespace"):
            key_of(theirs, DATA, "tracefleet-batch")
    assert fingerprint(key_of(ours, DATA, "tracefleet")).encode() in keys.keygen("-lf", path).stdout


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa"])
def test_no_damaged_signature_passes(keys, kind):
    keys.make("h1", "-t", kind)
    first, *body, last = keys.sign("h1", DATA).splitlines()
    blob, listing = base64.b64decode("".join(body)), keys.listing("h1")
    flipped = [blob[:i] + bytes([blob[i] ^ 6]) + blob[i + 1 :] for i in range(len(blob))]
    for bad in (*flipped, *(blob[:i] for i in range(len(blob))), blob + b"\0"):
        assert not accepted(listing, "h1", f"{first}\n{base64.b64encode(bad).decode()}\n{last}")
    assert not any(accepted(listing, "h1", text) for text in ("", "é", f"{first}\nA\n{last}"))


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("h1", True),
        ("h2", False),
        ("H1", False),
        ("h", False),
        ("h2,h1", True),
        ('"h2,h1"', True),
        ("h?", True),
        ("*,!h1", False),
        ("!h2", False),
        ("h[1]", False),
        ("# h1", False),
        ('h1\tNamespaces="git,trace*"', True),
        ('h1 namespaces="tracefleet-batch"', False),
        ('h1 namespaces=""', False),
        ('h1 valid-before="20200101"', False),
        ('h1 valid-after="209901010000Z"', False),
        ('h1 valid-after="20200101Z",valid-before="20990101120000",namespaces="tracefleet"', True),
    ],
)
def test_a_line_of_signers_means_the_same_to_both(keys, start, expected):
    listing, signature = keys.listing("other"), keys.sign("h1", DATA)
    listing.write_text(f"{listing.read_text()}\n{start} {keys.public('h1')}\n")
    assert accepted(listing, "h1", signature) is expected
    assert keys.accepts(listing, "h1", signature, DATA) is expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(keys, encoding):
    listing, key = keys.listing("h1"), keys.make("h1")
    for path in (listing, key):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert accepted(listing, "h1", SigningKey(key).sign(DATA, "tracefleet").replace("\n", "\r\n"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{key}", "a name and then a public key"),
        ("h1 ssh-ed25519 AAAA...", "damaged"),
        ("h1 cert-authority {key}", "cert-authority is not supported"),
        ('h1 valid-befor="20200101" {key}', "the options are"),
        ('h1 valid-before="2020-01-01" {key}', "YYYYMMDD"),
        ('h1 valid-before="20201301" {key}', "line 2"),
    ],
)
def test_a_wrong_line_is_named(keys, line, cause):
    (path := keys.folder / "allowed").write_text("# hosts\n" + line.format(key=keys.public("h1")))
    with pytest.raises(InputError, match=cause) as raised:
        Signers(path)
    assert f"{path}: line 2: " in str(raised.value)


def test_a_key_that_cannot_be_used_says_why(keys):
    keys.make("open").chmod(0o644)
    causes = {
        keys.folder / "open": "chmod 600",
        keys.folder / "open.pub": "public key",
        keys.folder / "absent": "No such file",
        keys.make("locked", "-a", "1", "-N", "a passphrase"): "has a passphrase",
        keys.make("short", "-t", "rsa", "-b", "1024"): "2048 bits",
        keys.listing("open"): "not an OpenSSH private key",
    }
    for path, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            SigningKey(path)
    assert not accepted(keys.listing("short"), "short", keys.sign("short", DATA))


def test_an_operators_key_may_be_in_an_agent(keys, shell, monkeypatch):
    private, listing = keys.make("ada"), keys.listing("ada")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("SSH_AUTH_SOCK", address := f"{folder}/agent")
        agent = shell.start(need("ssh-agent"), "-D", "-a", address)
        wait_for(agent.out.read_text, "the agent")
        private = private.rename(keys.folder / "elsewhere")
        key = SigningKey(keys.folder / "ada.pub", attended=True)
        with pytest.raises(InputError, match="ssh-agent"):
            key.sign(DATA, "tracefleet")
        shell.run("ssh-add", private, env={"SSH_AUTH_SOCK": address})
        assert accepted(listing, "ada", key.sign(DATA, "tracefleet"))


def test_the_library_is_loaded_only_to_sign_or_check():
    modules = "tracefleet.lab, tracefleet_shared.signing.seals, tracefleet_worker.host.engine.run"
    # redis looks for the top package, which is small.
    code = f"import sys, {modules}; print('cryptography.hazmat' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"
