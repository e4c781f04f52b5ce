"""An operator, an account and a user's credentials file, as NATS's tool `nsc` would make them."""

import base64
import json
import os

import nkeys


def _key(kind):
    return nkeys.from_seed(bytearray(nkeys.encode_seed(os.urandom(32), kind)))


def _jwt(issuer, subject, **claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    head = {"typ": "JWT", "alg": "ed25519-nkey"}
    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "iat": 1}
    parts = (head, body | {"nats": claims | {"version": 2}})
    signed = b".".join(encode(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encode(issuer.sign(signed))).decode()


def make_operator(creds):
    """Write the user's file to `creds`, and return the server's settings."""
    operator, user = _key(nkeys.PREFIX_BYTE_OPERATOR), _key(nkeys.PREFIX_BYTE_USER)
    system, account = _key(nkeys.PREFIX_BYTE_ACCOUNT), _key(nkeys.PREFIX_BYTE_ACCOUNT)
    unlimited = dict.fromkeys(["subs", "data", "payload"], -1)
    limits = unlimited | dict.fromkeys(["conn", "disk_storage", "streams", "consumer"], -1)
    accounts = {
        system.public_key.decode(): _jwt(operator, system, type="account"),
        account.public_key.decode(): _jwt(operator, account, type="account", limits=limits),
    }
    creds.write_text(
        f"-----BEGIN NATS USER JWT-----\n{_jwt(account, user, type='user', **unlimited)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n------END USER NKEY SEED------\n"
    )
    return (
        f'operator: "{_jwt(operator, operator, type="operator")}"\n'
        f'system_account: "{system.public_key.decode()}"\n'
        f"resolver: MEMORY\nresolver_preload: {json.dumps(accounts)}\n"
    )
