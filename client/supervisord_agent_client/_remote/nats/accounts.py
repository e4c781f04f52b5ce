"""A fleet's NATS accounts, as the JWTs that the servers check. Each box can speak only for itself.

Each box has an account of its own. Permissions within one account would not do: a server does not
check a request's reply subject, so a box could have JetStream send its messages anywhere. Each
box has an allow-list as well, because a server offers every account some subjects of its own.

Only the servers keep state. An account's id follows from its name, and its user's keys follow from
the signing key and the account's `iat`. So any number of processes can add and remove boxes, and
can do so twice. Of two JWTs for one account, servers keep the one with the later `iat`. A removed
box therefore keeps an account that has no user. If that were deleted, a server which was down at
the time would hand the old one back to the others.
"""

import asyncio
import base64
import hashlib
import hmac
import json
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import nkeys

from ...home import StrPath
from ...protocol.errors import Invalid, Unavailable
from . import CONTROL, EVENTS, REPLIES, REPORTS, STREAM, TWINS, check_name
from .address import Credentials
from .connection import REQUEST_TIMEOUT, Connection

HARNESS = "harness"
SYSTEM = "$SYS"
"""The system account's user. No box can have this name."""

_PING = "$SYS.REQ.SERVER.PING.STATSZ"
_LOOKUP = "$SYS.REQ.ACCOUNT.{}.CLAIMS.LOOKUP"
_UPDATE = "$SYS.REQ.CLAIMS.UPDATE"

# A limit that is left out is 0.
_USER_LIMITS = dict.fromkeys(["subs", "data", "payload"], -1)
_LIMITS = _USER_LIMITS | dict.fromkeys(["conn", "imports", "exports"], -1) | {"wildcards": True}
_JETSTREAM = dict.fromkeys(["mem_storage", "disk_storage", "streams", "consumer"], -1)


class Account(NamedTuple):
    """One version of a user's account."""

    user: str
    issued: int = 0
    is_open: bool = False

    @classmethod
    def decode(cls, jwt: str) -> "Account":
        claims = json.loads(base64.urlsafe_b64decode(f"{jwt.split('.')[1]}=="))
        return cls(claims["name"], claims["iat"], "signing_keys" in claims["nats"])

    def opened(self) -> "Account":
        """The next open version. It uses no clock, so concurrent callers get the same login."""
        return self if self.is_open else Account(self.user, self.issued + 1, True)

    def closed(self) -> "Account":
        """The next closed version. It uses the clock, to outrank any that we have not seen."""
        return Account(self.user, max(self.issued + 1, int(time.time())))


def check_box(name: str) -> str:
    if name == HARNESS:
        raise Invalid(f"{HARNESS!r} is the name of the fleet's own user. Give the box another.")
    return check_name(name)


def account_id(user: str) -> str:
    """A hash in the form of a public key, so nobody has the private key."""
    key = bytes([nkeys.PREFIX_BYTE_ACCOUNT]) + hashlib.sha256(f"sva {user}".encode()).digest()
    return base64.b32encode(key + nkeys.crc16_checksum(key)).decode()


def new_signing_key() -> str:
    return str(nkeys.encode_seed(os.urandom(32), nkeys.PREFIX_BYTE_OPERATOR).decode())


class Signer:
    """The fleet's operator, in NATS's words."""

    def __init__(self, signing_key: StrPath) -> None:
        try:
            self._seed = Path(signing_key).expanduser().read_bytes().strip()
            self._key = nkeys.from_seed(self._seed)
            if nkeys.decode_seed(self._seed)[0] != nkeys.PREFIX_BYTE_OPERATOR:
                raise ValueError
        except (OSError, ValueError, nkeys.NkeysError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it holds something else"
            raise Invalid(
                f"Cannot read the signing key: {cause}. Give the path of the file signing.key "
                "that `sva fleet config` wrote."
            ) from None

    def operator(self) -> str:
        fields = {"type": "operator", "system_account": account_id(SYSTEM)}
        return _sign(self._key, _public(self._key), Account("sva", 1), fields)

    def account(self, account: Account) -> str:
        fields: dict[str, Any] = {"type": "account"}
        if account.is_open:
            # A server drops a user's connections when the key that signed for it leaves this list.
            fields["signing_keys"] = [_public(self._derive(account, nkeys.PREFIX_BYTE_ACCOUNT))]
            fields |= _rights(account.user)[0]
        return _sign(self._key, account_id(account.user), account, fields)

    def credentials(self, account: Account) -> Credentials:
        issuer = self._derive(account, nkeys.PREFIX_BYTE_ACCOUNT)
        user = self._derive(account, nkeys.PREFIX_BYTE_USER)
        fields = {"type": "user", "issuer_account": account_id(account.user), **_USER_LIMITS}
        jwt = _sign(issuer, _public(user), account, fields | _rights(account.user)[1])
        return Credentials(jwt, user.seed.decode())

    def _derive(self, account: Account, kind: int) -> Any:
        purpose = f"{kind} {account.user} {account.issued}".encode()
        return nkeys.from_seed(nkeys.encode_seed(hmac.digest(self._seed, purpose, "sha256"), kind))


async def change(connection: Connection, signer: Signer, box: str, is_open: bool) -> Account:
    """Open or close a box's account on every server that is up. Returns the account as it was."""
    routes = json.loads((await connection.nats.request(_PING, timeout=REQUEST_TIMEOUT)).data)
    servers = 1 + len({route.get("name") for route in routes["statsz"].get("routes", ())})
    # A server that has just come back can be behind the others.
    known = await _ask(connection, servers, _LOOKUP.format(account_id(box)))
    before = max([Account(box), *map(Account.decode, filter(None, known))])
    jwt = signer.account(before.opened() if is_open else before.closed())
    if set(known) == {jwt}:  # To send it again could undo a removal that came just now.
        return before
    for answer in await _ask(connection, servers, _UPDATE, jwt):
        if error := json.loads(answer).get("error"):
            raise Unavailable(
                f"A NATS server did not store the box {box}: {error['description']}. See its log."
            )
    return before


async def _ask(connection: Connection, servers: int, subject: str, text: str = "") -> list[str]:
    inbox = connection.nats.new_inbox()
    answers = await connection.nats.subscribe(inbox)
    await connection.nats.publish(subject, text.encode(), inbox)
    async with asyncio.timeout(REQUEST_TIMEOUT):
        return [(await answers.next_msg(None)).data.decode() for _ in range(servers)]


def _rights(user: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields of the account's JWT, and those of its user's."""
    if user == SYSTEM:
        return {"limits": _LIMITS}, _allow([_PING, _LOOKUP.format("*"), _UPDATE], ["_INBOX.>"])
    if user == HARNESS:
        return {"limits": _LIMITS | _JETSTREAM, "exports": _shared("*")}, {}
    shared, own = _shared(user), [f"{TWINS}.{user}", "_INBOX.>"]
    services, streams = (
        [each["subject"] for each in shared if each["type"] == kind]
        for kind in ("service", "stream")
    )
    imports = [each | {"account": account_id(HARNESS)} for each in shared]
    return {"limits": _LIMITS, "imports": imports}, _allow(services + own, streams + own)


def _shared(box: str) -> list[dict[str, str]]:
    """What a box imports from the fleet's account. It publishes to services, and hears streams."""
    events, control = f"{EVENTS}.{box}", f"{CONTROL}.{box}"
    last_event = f"$JS.API.DIRECT.GET.{STREAM}.{events}"
    subjects = {
        "service": [events, last_event, f"{REPORTS}.{box}", f"{REPLIES}.{box}.*"],
        "stream": [control, f"{control}.*"],
    }
    return [{"type": kind, "subject": each} for kind in subjects for each in subjects[kind]]


def _allow(publish: list[str], subscribe: list[str]) -> dict[str, Any]:
    return {"pub": {"allow": publish}, "sub": {"allow": subscribe}}


def _public(key: Any) -> str:
    return str(key.public_key.decode())


def _sign(issuer: Any, subject: str, account: Account, fields: dict[str, Any]) -> str:
    def encode(data: bytes) -> bytes:
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    claims = {"iss": _public(issuer), "sub": subject, "name": account.user, "iat": account.issued}
    claims["nats"] = fields | {"version": 2}
    # A server takes two JWTs with one id for the same.
    claims["jti"] = hashlib.sha256(json.dumps(claims).encode()).hexdigest()[:32]
    parts = ({"typ": "JWT", "alg": "ed25519-nkey"}, claims)
    signed = b".".join(encode(json.dumps(part, separators=(",", ":")).encode()) for part in parts)
    return (signed + b"." + encode(issuer.sign(signed))).decode()
