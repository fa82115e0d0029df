"""A private key to sign with, and the check that a signature matches its content."""

import base64
import hashlib
import os
import subprocess
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.text import one_line, read_text

_FILE_LIMIT = 1 << 20


class UntrustedError(InputError):
    """A signature is missing, wrong, out of date or by a key that is not accepted."""


def key_of(signature: str, message: bytes, namespace: str) -> bytes:
    """The public key that signed `message`, whoever it belongs to."""
    from tracefleet_shared.signing import sshsig

    try:
        return sshsig.verify(signature, message, namespace)
    except ValueError as error:
        raise UntrustedError(f"the signature does not hold: {error}") from error


def fingerprint(key: bytes) -> str:
    """As `ssh-keygen -l` prints it."""
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


class SigningKey:
    """With `attended`, a locked or public key is left to ssh-keygen, which uses ssh-agent."""

    def __init__(self, path: Path, *, attended: bool = False) -> None:
        from tracefleet_shared.signing import sshsig

        self._path, self._key = path, None
        try:
            self._key = sshsig.load(read_text(path, _FILE_LIMIT).encode())
        except InputError as error:
            raise InputError(f"the signing key {error}") from error
        except ValueError as error:
            if not (attended and isinstance(error, sshsig.LockedKeyError)):
                fix = 'make one with `ssh-keygen -t ed25519 -N ""`'
                raise InputError(f"the signing key {path}: {error}; {fix}") from error
        if self._key and os.name == "posix" and path.stat().st_mode & 0o077:
            raise InputError(f"the signing key {path} is open to other users; `chmod 600` it")

    def sign(self, message: bytes, namespace: str) -> str:
        from tracefleet_shared.signing import sshsig

        if self._key:
            return sshsig.sign(self._key, message, namespace)
        argv = ["ssh-keygen", "-Y", "sign", "-q", "-n", namespace, "-f", str(self._path)]
        try:
            done = subprocess.run(argv, input=message, capture_output=True, check=False)
        except OSError as error:
            raise InputError(f"the signing key {self._path} needs ssh-keygen: {error}") from error
        if done.returncode:
            said = one_line(done.stderr.decode(errors="replace").strip())
            raise InputError(f"the signing key {self._path}: {said}; is it in your ssh-agent?")
        # ssh-keygen takes more types of key than a host does.
        key_of(signature := done.stdout.decode(), message, namespace)
        return signature
