"""The variables that make one command different work, as `AWS_PROFILE` does to a deploy.

Most of an environment changes from shell to shell and means nothing, so only these are recorded.
A key or a service's name compares those that choose a target, and those that were given by name. A
restart also keeps those that say where things are.
"""

import hashlib
import re
from collections.abc import Collection, Mapping
from functools import lru_cache

from msgspec import Struct

from supervisord_agent import secret_values
from supervisord_agent_client.protocol.wire import OsText, new_token, to_bytes, to_os_text

_CHOOSES = re.compile(
    r"(?!SVA_|ITERM_)((\w+_)?(HOST|CONTEXT|PROFILE|PROJECT|REGION|NAMESPACE|WORKSPACE|ENV"
    r"|TARGET|STAGE|ENVIRONMENT|CLUSTER|(DATABASE|REDIS|ENDPOINT)_URL)"
    r"|KUBECONFIG|PG(HOST|PORT|DATABASE|SERVICE)|VAULT_ADDR|CLOUDSDK_ACTIVE_CONFIG_NAME)"
)
_LOCATES = re.compile(
    r"(?!SVA_)((\w+_)?(HOME|ROOT|PREFIX|DIRS?)|\w*(PATH|CONFIG)"
    r"|\w+_(CONFIG_FILE|DEVICES|VERSION|TOOLCHAIN))"
)

Variables = Mapping[str, OsText]


class Target(Struct, frozen=True, omit_defaults=True):
    values: dict[str, OsText] = {}
    digests: dict[str, str] = {}
    """For those that were given by name, and in place of a value that may hold a secret."""
    given: list[str] = []
    salt: str = ""
    secrets: list[str] = []
    """The digests by which the job's secrets are masked."""

    def has(self, name: str, value: OsText | None) -> bool:
        if name in self.digests and value is not None:
            return self.digests[name] == _digest(self.salt, value)
        return name not in self.digests and self.values.get(name) == value

    def choosing(self) -> set[str]:
        """A path in `VIRTUAL_ENV` or `GITHUB_ENV` is left out, as each CI step has its own."""
        paths = {name for name, value in self.values.items() if to_bytes(value).startswith(b"/")}
        named = filter(_CHOOSES.fullmatch, self.values.keys() | self.digests.keys())
        return {
            name for name in named if not (name.endswith(("ENV", "WORKSPACE")) and name in paths)
        }


@lru_cache(maxsize=4096)
def is_kept(name: str) -> bool:
    return bool(_CHOOSES.fullmatch(name) or _LOCATES.fullmatch(name))


def in_session(environment: Variables, changes: Mapping[str, str | None]) -> dict[str, OsText]:
    kept = {name: value for name, value in environment.items() if name not in changes}
    return kept | {name: to_os_text(value) for name, value in changes.items() if value is not None}


def of(environment: Variables, given: Variables, in_shell: Variables | None = None) -> Target:
    """`given` is the part of `environment` that was given by name. `in_shell` is a session's."""
    salt = new_token()
    values, digests = {}, {name: _digest(salt, value) for name, value in given.items()}
    for name in filter(is_kept, environment.keys() - given.keys()):
        if _may_be_secret(name, value := environment[name]):
            digests[name] = _digest(salt, value)
        else:
            values[name] = value
    secrets = secrets_of(environment) + secrets_of(in_shell or {})
    return Target(values, digests, sorted(given), salt if digests else "", secrets)


def secrets_of(variables: Variables) -> list[str]:
    return secret_values.digests_of(
        (name, value if isinstance(value, str) else value.base64.decode(errors="surrogateescape"))
        for name, value in variables.items()
    )


def differences(old: Target, environment: Variables, names: set[str]) -> list[str]:
    return sorted(name for name in names if not old.has(name, environment.get(name)))


def restored(old: Target, callers: Variables) -> dict[str, OsText]:
    """The environment for a restart. Of a secret, only the caller has the value."""
    others = {n: value for n, value in callers.items() if not is_kept(n) or n in old.digests}
    return others | old.values


def unconfirmed(old: Target | None, environment: Variables, given: Collection[str]) -> list[str]:
    """The variables that a restart would take from its caller, though they may be another's."""
    if old is None:
        return sorted(of(environment, {}).choosing() - {*given})
    return differences(old, environment, old.digests.keys() - given)


def _may_be_secret(name: str, value: OsText) -> bool:
    """A URL can hold a login, and a variable such as `DOCKER_AUTH_CONFIG` a whole file."""
    text = to_bytes(value).decode(errors="replace")
    signs = r"[@?;{\n]" if "://" in text or name.endswith("_URL") else r"[{\n]"
    return bool(re.search(signs, text) or secret_values.secrets_in(name, text))


def _digest(salt: str, value: OsText) -> str:
    return hashlib.sha256(salt.encode() + to_bytes(value)).hexdigest()[:32]
