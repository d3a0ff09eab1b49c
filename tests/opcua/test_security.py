import stat

import pytest
from asyncua import ua
from asyncua.crypto.permission_rules import User, UserRole
from cryptography.hazmat.primitives.serialization import Encoding

from tests.opcua.rig import Cable, Plc, Watcher, new_server
from tocsin_agent.sources.opcua.certificates import fingerprint, load_identity, own_identity
from tocsin_schemas.errors import TocsinError

pytestmark = pytest.mark.anyio
Policy = ua.SecurityPolicyType


class Logins(list):
    def get_user(self, iserver, username=None, password=None, certificate=None):
        self.append((username, password))
        return User(role=UserRole.User) if password == "open sesame" else None


@pytest.fixture(scope="module")
async def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    policies = (Policy.NoSecurity, Policy.Basic256Sha256_SignAndEncrypt)
    running = await new_server(policies, user_manager=Logins())
    await running.load_certificate(own_identity(folder).path)
    await running.load_private_key((folder / "opcua-client.key").read_bytes(), format="pem")
    running.pin = fingerprint(own_identity(folder).certificate)
    async with running:
        yield running


@pytest.fixture
def login(server, tmp_path):
    (tmp_path / "password").write_text("open sesame\n")
    server.iserver.user_manager.clear()
    return {"username": "tocsin", "password_file": tmp_path / "password"}


@pytest.mark.parametrize(
    ("security", "pin", "trouble"),
    [
        ("encrypt", None, "is not trusted yet"),
        ("encrypt", "ab" * 32, "has changed"),
        ("none", "ab" * 32, "has changed"),
    ],
)
async def test_no_password_goes_to_a_stranger(server, plc, login, tmp_path, security, pin, trouble):
    watcher = Watcher(plc.url, tmp_path, security=security, fingerprint=pin, **login)
    with pytest.raises(TocsinError, match=trouble) as caught:
        await watcher.source.run()
    assert f'under [sources.plc]: fingerprint = "{server.pin}"' in str(caught.value)
    assert server.iserver.user_manager == []


async def test_a_trusted_server_is_read_in_cipher(server, login, tmp_path):
    plc, cable = Plc(server), Cable(server.endpoint.port)
    await plc.add("secret_flow", 1.0)
    await cable.plug()
    as_printed = bytes.fromhex(server.pin).hex(":").upper()
    watcher = Watcher(cable.url, tmp_path, security="encrypt", fingerprint=as_printed, **login)
    async with watcher.watching({"flow": plc.address("secret_flow")}):
        await watcher.hears("flow", 1.0)
    await cable.cut()
    assert b"sesame" not in cable.sent
    assert b"secret_flow" not in cable.sent


async def test_weaker_security_is_never_chosen_for_the_user(server, plc, tmp_path):
    with pytest.raises(TocsinError, match='does not offer security = "sign"'):
        await Watcher(plc.url, tmp_path, security="sign", fingerprint=server.pin).source.run()


def test_the_client_certificate_is_made_once_and_its_key_is_private(tmp_path):
    first = own_identity(tmp_path / "state")
    assert own_identity(tmp_path / "state").certificate == first.certificate
    assert stat.S_IMODE((tmp_path / "state" / "opcua-client.key").stat().st_mode) == 0o600
    assert first.uri.endswith(":tocsin")


def test_a_site_s_own_certificate_is_read_or_refused_by_name(tmp_path):
    ours, other = own_identity(tmp_path), own_identity(tmp_path / "other")
    key, pem = tmp_path / "opcua-client.key", tmp_path / "site.crt"
    pem.write_bytes(ours.certificate.public_bytes(Encoding.PEM))
    assert load_identity(pem, key).certificate == ours.certificate
    with pytest.raises(TocsinError, match="not the RSA key of"):
        load_identity(other.path, key)
    with pytest.raises(TocsinError, match=r"opcua-client\.key: this is not a certificate"):
        load_identity(key, pem)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"fingerprint": "ab" * 20}, "fingerprint"),
        ({"user_cert_file": "me.der"}, "user_key_file"),
        ({"ca_file": "plant.pem"}, "ca_file"),
    ],
)
def test_a_config_that_cannot_work_is_refused_before_connecting(tmp_path, config, named):
    with pytest.raises(TocsinError, match=named):
        Watcher("opc.tcp://127.0.0.1", tmp_path, **config)
