"""NATS URLs: `nats://[USER:PASSWORD@|TOKEN@]SERVER[:PORT][,SERVER...][/BOX][?OPTION=FILE&...]`."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from ...hosts import is_nats, shown
from ...protocol.errors import Invalid
from . import check_name

_OPTIONS = ("password_file", "token_file", "creds", "ca", "cert", "key")
_SERVER = re.compile(r"(?:(?:nats|tls)://)?([\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?(,\s*|/|$)")
_FORM = "Write nats://USER:PASSWORD@SERVER:PORT, or tls:// in place of nats://."
_CREDENTIALS = re.compile(r"(eyJ[\w-]+\.[\w-]+\.[\w-]+)[^\w-].*?\b(SU[A-Z2-7]{56})\b", re.DOTALL)


class Credentials(NamedTuple):
    """A user's JWT and private key. They can stand wherever a password can."""

    jwt: str
    seed: str

    def word(self) -> str:
        return f"{self.jwt}~{self.seed}"

    def file(self) -> str:
        """As a `.creds` file, which every NATS client reads."""
        parts = {"NATS USER JWT": self.jwt, "USER NKEY SEED": self.seed}
        return "\n".join(
            f"-----BEGIN {k}-----\n{v}\n------END {k}------\n" for k, v in parts.items()
        )


@dataclass(frozen=True)
class Address:
    scheme: str
    login: str = field(repr=False)
    """What stands before the `@`, still percent-encoded."""
    servers: tuple[str, ...]
    box: str | None
    files: dict[str, str]
    """The options, each of which is an absolute path."""

    @property
    def uses_tls(self) -> bool:
        return self.scheme == "tls" or "ca" in self.files or "cert" in self.files

    def url(self, box: str | None = None) -> str:
        """The whole URL, with any secret."""
        login = f"{self.login}@" if self.login else ""
        options = "&".join(f"{k}={quote(os.fsencode(path))}" for k, path in self.files.items())
        place = ",".join(self.servers) + (f"/{check_name(box)}" if box is not None else "")
        return f"{self.scheme}://{login}{place}?{options}".removesuffix("?")

    def __str__(self) -> str:
        return ",".join(self.servers)

    def url_without_secret(self) -> str:
        """The URL, to be written to a file that others can read."""
        if shown(url := self.url(self.box)) != url:
            raise Invalid(
                "The URL holds a secret, which would be written to a file that others may read. "
                "Put it in a private file, and write nats://USER@SERVER?password_file=PATH or "
                "nats://SERVER?token_file=PATH."
            )
        return url

    def connect_options(self, *, anonymous: bool = False) -> dict[str, Any]:
        """For nats-py. The files are read each time, so a secret can be replaced."""
        try:
            options = {} if anonymous else self._credentials()
            if self.uses_tls:
                options["tls"] = context = ssl.create_default_context(cafile=self.files.get("ca"))
                if "cert" in self.files and not anonymous:
                    context.load_cert_chain(self.files["cert"], self.files.get("key"), password="")
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not text"
            path = getattr(error, "filename", None) or " or ".join(self.files.values())
            raise Invalid(f"Cannot use {path}: {cause}. Check the files in the URL.") from None
        return options

    def _credentials(self) -> dict[str, Any]:
        user, colon, password = map(unquote, self.login.partition(":"))
        options: dict[str, Any] = {}
        if "creds" in self.files:
            options = _as_credentials(self._read("creds"))
            if not options:
                raise Invalid(f"{self.files['creds']} is no NATS credentials file. Give a .creds.")
        if colon or "password_file" in self.files:
            password = self._read("password_file") if "password_file" in self.files else password
            return options | (_as_credentials(password) or {"user": user, "password": password})
        token = self._read("token_file") if "token_file" in self.files else user
        return options | {"token": token or None}

    def _read(self, option: str) -> str:
        return Path(self.files[option]).read_text("utf-8-sig").strip()


def _as_credentials(text: str) -> dict[str, Any]:
    from nats.aio.client import RawCredentials

    if (found := _CREDENTIALS.search(text)) is None:
        return {}
    return {"user_credentials": RawCredentials(Credentials(*found.groups()).file())}


def parse(url: str, *, with_box: bool) -> Address:
    """No error quotes the URL, since a mistyped one could show its secret anywhere."""
    if not is_nats(url):
        raise Invalid(f"That is not a NATS URL. {_FORM}")
    scheme, _, rest = url.strip().partition("://")
    login, _, rest = rest.rpartition("@")  # The last one, so a password needs no escapes but %25.
    if "://" in login:
        raise Invalid("Give the credentials once, as in nats://USER:PASSWORD@ONE:4222,TWO:4222.")
    rest, _, query = rest.partition("?")
    servers, separator = [], ","
    while separator.startswith(","):
        if not (found := _SERVER.match(rest)) or not 0 < int(found[2] or 4222) < 1 << 16:
            raise Invalid(f"The NATS URL has no valid server and port. {_FORM}")
        servers.append(f"{found[1]}:{found[2] or 4222}")
        separator, rest = found[3], rest[found.end() :]
    box = rest.removesuffix("/")
    if with_box and not box:
        raise Invalid(
            "The host names no box. Write nats://SERVER:PORT/BOX. `sva fleet` lists them."
        )
    if box and not with_box:
        raise Invalid("This URL must name only the servers. Leave out the part after the port.")
    files = _files(query)
    if "password_file" in files and not login:
        raise Invalid("password_file needs a user. Write nats://USER@SERVER?password_file=PATH.")
    return Address(scheme.lower(), login, tuple(servers), check_name(box) if box else None, files)


def _files(query: str) -> dict[str, str]:
    files = {}
    for pair in filter(None, query.split("&")):
        option, _, path = pair.partition("=")
        if option not in _OPTIONS or not path:
            raise Invalid(
                f"The NATS URL has an unknown or empty option. Give {', '.join(_OPTIONS[:-1])} or "
                f"{_OPTIONS[-1]}, each as OPTION=FILE."
            )
        files[option] = os.path.abspath(os.path.expanduser(unquote(path, errors="surrogateescape")))
    return files
