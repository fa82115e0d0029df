"""Signatures in the format of `ssh-keygen -Y sign`, which OpenSSH's PROTOCOL.sshsig defines.

Import this module only when there is something to sign or check: its library is slow to load.
"""

import base64
import hashlib
import io
import re
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils

PrivateKey = ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

_MAGIC = b"SSHSIG"
_START = _MAGIC + (1).to_bytes(4)
_BEGIN, _END = "-----BEGIN SSH SIGNATURE-----", "-----END SSH SIGNATURE-----"
_LONGEST = 16 << 10
_RSA_BITS = 2048
_KINDS = f"Ed25519, ECDSA or RSA (from {_RSA_BITS} bits)"
_RSA_HASHES = {b"rsa-sha2-256": hashes.SHA256(), b"rsa-sha2-512": hashes.SHA512()}
_ECDSA_HASHES = {
    b"ecdsa-sha2-nistp256": hashes.SHA256(),
    b"ecdsa-sha2-nistp384": hashes.SHA384(),
    b"ecdsa-sha2-nistp521": hashes.SHA512(),
}


class LockedKeyError(ValueError):
    """The file holds a public key, or a private one with a passphrase."""


class _Fields(NamedTuple):
    key: bytes
    namespace: bytes
    reserved: bytes
    hash: bytes
    signature: bytes


def _packed(*strings: bytes) -> bytes:
    return b"".join(len(string).to_bytes(4) + string for string in strings)


def _unpacked(data: bytes, count: int) -> list[bytes]:
    source = io.BytesIO(data)
    strings = [source.read(int.from_bytes(source.read(4))) for _ in range(count)]
    if _packed(*strings) != data:
        raise ValueError("it is damaged")
    return strings


def _kind(key: bytes) -> bytes:
    return key[4 : 4 + int.from_bytes(key[:4])]


def _signed_data(message: bytes, namespace: str, hash_name: bytes) -> bytes:
    digest = hashlib.new(hash_name.decode(), message).digest()
    return _MAGIC + _packed(namespace.encode(), b"", hash_name, digest)


def load(content: bytes) -> PrivateKey:
    """The key in a file that ssh-keygen wrote, or a ValueError."""
    if re.match(rb"(ssh|ecdsa)-", content):
        raise LockedKeyError("it is a public key")
    try:
        key = serialization.load_ssh_private_key(content, None)
    except TypeError:
        raise LockedKeyError("it has a passphrase") from None
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError(f"it is not an OpenSSH private key of the type {_KINDS}") from None
    if not isinstance(key, PrivateKey) or (
        isinstance(key, rsa.RSAPrivateKey) and key.key_size < _RSA_BITS
    ):
        raise ValueError(f"its type is not {_KINDS}")
    return key


def sign(key: PrivateKey, message: bytes, namespace: str) -> str:
    line = key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    algorithm, public = line.split()
    data = _signed_data(message, namespace, b"sha512")
    if isinstance(key, rsa.RSAPrivateKey):
        algorithm, raw = b"rsa-sha2-512", key.sign(data, padding.PKCS1v15(), hashes.SHA512())
    elif isinstance(key, ec.EllipticCurvePrivateKey):
        pair = utils.decode_dss_signature(key.sign(data, ec.ECDSA(_ECDSA_HASHES[algorithm])))
        raw = _packed(*(number.to_bytes(number.bit_length() // 8 + 1) for number in pair))
    else:
        raw = key.sign(data)
    fields = base64.b64decode(public), namespace.encode(), b"", b"sha512", _packed(algorithm, raw)
    text = base64.b64encode(_START + _packed(*fields)).decode()
    return "\n".join([_BEGIN, *re.findall(".{1,70}", text), _END, ""])


def verify(signature: str, message: bytes, namespace: str) -> bytes:
    """Return the public key that signed `message`, or raise a ValueError that says why not.

    Any key passes: the caller must decide whether it is one to trust.
    """
    fields = _fields(signature)
    if fields.namespace != namespace.encode():
        raise ValueError(f"it is not for the namespace {namespace}")
    if fields.hash not in (b"sha256", b"sha512"):
        raise ValueError("its hash is neither SHA-256 nor SHA-512")
    try:
        _check(fields, _signed_data(message, namespace, fields.hash))
    except InvalidSignature:
        raise ValueError("it is a signature of other content") from None
    except (UnsupportedAlgorithm, NotImplementedError):
        raise ValueError("its key is in a form that is not supported") from None
    return fields.key


def _fields(signature: str) -> _Fields:
    armoured = len(signature) <= _LONGEST and re.fullmatch(
        rf"{_BEGIN}([A-Za-z0-9+/=\s]*){_END}", signature.strip()
    )
    data = base64.b64decode(armoured[1]) if armoured else b""
    if not data.startswith(_START):
        raise ValueError("it is not an SSH signature")
    return _Fields(*_unpacked(data.removeprefix(_START), len(_Fields._fields)))


def _check(fields: _Fields, data: bytes) -> None:
    (algorithm, raw), kind = _unpacked(fields.signature, 2), _kind(fields.key)
    unsupported = ValueError(f"its type is not {_KINDS}")
    if kind not in (b"ssh-ed25519", b"ssh-rsa", *_ECDSA_HASHES):
        raise unsupported
    key = serialization.load_ssh_public_key(kind + b" " + base64.b64encode(fields.key))
    if isinstance(key, rsa.RSAPublicKey) and algorithm in _RSA_HASHES and key.key_size >= _RSA_BITS:
        key.verify(raw, data, padding.PKCS1v15(), _RSA_HASHES[algorithm])
    elif isinstance(key, ec.EllipticCurvePublicKey) and algorithm == kind:
        encoded = utils.encode_dss_signature(*map(int.from_bytes, _unpacked(raw, 2)))
        key.verify(encoded, data, ec.ECDSA(_ECDSA_HASHES[kind]))
    elif isinstance(key, ed25519.Ed25519PublicKey) and algorithm == kind:
        key.verify(raw, data)
    else:
        raise unsupported
