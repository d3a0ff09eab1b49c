"""Who may take part: the coordinator's TLS certificate, and a key for each site."""

import ipaddress
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TypeVar

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from tocsin_agent.files import write_atomically
from tocsin_schemas.errors import TocsinError
from tocsin_schemas.versions import Versioned, check_json_version

FORMAT_VERSION = 1
COORDINATOR_FILE = "coordinator.json"
LOOPBACK = "127.0.0.1"
_LIFETIME = timedelta(days=5 * 365)


class _Keys(Versioned, frozen=True):
    host: str
    port: int
    certificate: str
    """The coordinator's. Sites trust this one certificate and no authority."""
    private_key: str


class Invitation(_Keys, frozen=True):
    """All that one site needs to join."""

    site: str


class Federation(_Keys, frozen=True):
    """All that the coordinator needs."""

    sites: dict[str, str]
    """Each site's public key."""


Kind = TypeVar("Kind", Invitation, Federation)


def invite(folder: Path, address: str, sites: Sequence[str]) -> list[Path]:
    """Writes the coordinator's file, and returns the invitations written beside it."""
    match = re.fullmatch(r"([A-Za-z0-9.-]+):(\d{1,5})", address)
    if not match or not 0 < int(match[2]) < 65536:
        raise TocsinError(f"{address}: give the coordinator's address as in hub.example.com:9092")
    if len({site.casefold() for site in sites}) < max(len(sites), 2):
        raise TocsinError("name at least two sites, each once")
    for site in sites:
        if not re.fullmatch(r"\w[\w.-]{0,63}", site):
            raise TocsinError(f"{site}: a site's name holds letters, digits and . _ - only")
    if folder.exists() and any(folder.iterdir()):
        raise TocsinError(f"{folder}: this folder is in use; name a new one for the keys")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    own, *keys = (ec.generate_private_key(ec.SECP384R1()) for _ in range(len(sites) + 1))
    common = (FORMAT_VERSION, match[1], int(match[2]), _certificate(own, match[1]))
    public = {}
    paths = [folder / f"{site}.invitation" for site in sites]
    for site, key, path in zip(sites, keys, paths, strict=True):
        _write(path, Invitation(*common, _text(key, PrivateFormat.OpenSSH), site))
        pem = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        public[site] = pem.decode()
    _write(folder / COORDINATOR_FILE, Federation(*common, _text(own, PrivateFormat.PKCS8), public))
    return paths


def read(path: Path, kind: type[Kind]) -> Kind:
    data = path.read_bytes()
    try:
        check_json_version("invitation", data, FORMAT_VERSION)
        return msgspec.json.decode(data, type=kind)
    except TocsinError as error:
        raise TocsinError(f"{path}: {error}") from None
    except (msgspec.DecodeError, UnicodeError):
        what = "a site's invitation" if kind is Invitation else "the coordinator's file"
        raise TocsinError(f"{path}: this is not {what} from `tocsin federate invite`") from None


def _write(path: Path, keys: _Keys) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(keys)), mode=0o600)


def _text(key: ec.EllipticCurvePrivateKey, form: PrivateFormat) -> str:
    return key.private_bytes(Encoding.PEM, form, NoEncryption()).decode()


def _certificate(key: ec.EllipticCurvePrivateKey, host: str) -> str:
    """For the address that sites use, and for loopback, which the coordinator itself uses."""
    names: list[x509.GeneralName] = []
    for each in dict.fromkeys([host, LOOPBACK]):
        try:
            names.append(x509.IPAddress(ipaddress.ip_address(each)))
        except ValueError:
            names.append(x509.DNSName(each))
    subject, now = x509.Name.from_rfc4514_string("CN=Tocsin coordinator"), datetime.now(UTC)
    start, serial = now - timedelta(days=1), x509.random_serial_number()
    return (
        x509.CertificateBuilder(subject, subject, key.public_key(), serial, start, now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA384())
        .public_bytes(Encoding.PEM)
        .decode()
    )
