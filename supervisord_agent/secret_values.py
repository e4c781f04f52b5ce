"""Which values are secrets, and the digests by which they are found in text without being kept.

A digest is one line: the variable's name, the value's length, its outline, a salt and a hash.
The *outline* is two bits of each of the first eight bytes. `bytes.find` can look for that, so few
places in a text have to be hashed. The hash is short, so that countless strong values fit it. A
weak password can still be guessed from it, so digests never leave the home.

A job's shell runs this file's text as a program, so it imports only from the standard library.
"""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from urllib.parse import quote, unquote

SHORTEST = 8
MOST_DIGESTS = 1000
OUTLINE = b"0123" * 64
"""A table for `bytes.translate`."""
_PACKED = ("DIRENV_DIFF", "__MISE_DIFF", "__MISE_SESSION")
"""Where direnv and mise keep a compressed copy of the variables that they loaded."""
_HINTS = ("KEY", "TOKEN", "SECRET", "PASS", "PW", "CRED", "AUTH", "_PAT=", "_PAT_", "URL", "://")
HINTS = (*_HINTS, *_PACKED)
"""Every `NAME=value` that holds a secret has one of these, in upper case."""
SALT = os.urandom(6).hex()
"""One for each daemon, so that the jobs which share a secret share its digest."""

_WORD = r"(TOKENS?|SECRETS?|PASSW(OR)?DS?|PASSPHRASE|CREDENTIALS?|APIKEY|\wPWD|_(PW|PASS|PAT))"
SURE_NAME = re.compile(
    rf"({_WORD}|(API|ACCESS|PRIVATE|SIGNING|ENCRYPTION)_?KEY)(_(KEY|BASE|\d+))*$"
)
_LIKELY_NAME = re.compile(rf"({_WORD}|KEYS?|_(AUTH|SIG|PASS))(_|\d*$)")
_HARMLESS_NAME = re.compile(
    r"_(SORT|CACHE|PARTITION|FOREIGN|ROUTING|IDEMPOTENCY|PUBLIC|PUBLISHABLE)_?KEY"
    r"|_(FILE|PATH|DIR|UR[LI]|ENDPOINT|HOST|SOCK|NAME|USER(NAME)?|ID|ARN|TYPE|METHOD|ALGORITHM"
    r"|PREFIX|HEADER|REGION|VERSION|TTL|TIMEOUT|LIMIT|LENGTH|EXPIR[A-Z]+)$"
)
# Hiding a short value, a plain word or a path would garble output that has nothing to do with it.
ORDINARY = re.compile(
    r".{0,7}|[a-z]{0,12}|-----[A-Z ]+-----|/[\w-]+\.[a-z]{2,4}"
    r"|(~|\.\.?|/[a-z][a-z_.-]{2,}\d?|/Users)(/[\w.@ -]+)+/?"
)
_WORDS = re.compile(
    r"(?!.*(secret|passw)|[prs]k[-_])"
    r"(([a-z]{1,12}\d{0,2}|\d{1,4})([-_.:/, ]|$))+|[A-Za-z][a-z]{2,11}([A-Z][a-z]{1,11})+"
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.~-]{16,}")
_LOGIN = re.compile(r"://([^/:@\s]*+)(?::([^/\s]{0,4096}))?@")
_SETTING = re.compile(r"(?i)\b(\w++)=[\"']?([^&;\s\"']++)|\b(authorization): *+\w++ ([^\s\"']++)")


def secrets_in(name: str, value: str) -> set[str]:
    """Each line counts alone, since a result may number the lines or show only some."""
    if not has_hint(f"{name}={value}"):
        return set()
    found = [value] if name in _PACKED or _is_secret(name, value) else []
    found += _embedded(value)
    lines = {line.strip() for secret in found for line in secret.splitlines()}
    return {line for line in lines if not ORDINARY.fullmatch(line) and line not in name}


def has_hint(text: str) -> bool:
    return any(map(text.upper().__contains__, HINTS))


def may_name_a_secret(name: str) -> bool:
    """For a name in upper case, after a `_`."""
    return bool(_LIKELY_NAME.search(name)) and not _HARMLESS_NAME.search(name)


def _is_secret(name: str, value: str) -> bool:
    name = f"_{name.upper()}"
    # In a connection string, `PWD` is the password.
    if _HARMLESS_NAME.search(name) or (name in ("_PWD", "_OLDPWD") and value.startswith("/")):
        return False
    is_likely = _LIKELY_NAME.search(name) and not _WORDS.fullmatch(value[:200])
    return bool(is_likely or SURE_NAME.search(name))


def _embedded(text: str) -> Iterator[str]:
    """The secrets in URLs, connection strings, options and headers."""
    for user, password in _LOGIN.findall(text):
        yield from (password, unquote(password))
        if _RANDOM.fullmatch(user) and not _WORDS.fullmatch(user[:200]):
            yield user
    for name, value, header, credentials in _SETTING.findall(text):
        if header or _is_secret(name, value):
            yield from (value or credentials, unquote(value))


def digests_of(variables: Iterable[tuple[str, str]], salt: str = SALT) -> list[str]:
    found = (each for name, value in variables for each in _digests(name, value, salt))
    return list(dict.fromkeys(found))[:MOST_DIGESTS]


def digests_of_secrets(named: Iterable[tuple[str, str]], salt: str = SALT) -> list[str]:
    """For values that are known to be secrets. It keeps no value in a cache."""
    forms = ((name, form) for name, secret in named for form in sorted(_spellings(secret)))
    return [_digest(name, form, salt) for name, form in list(dict.fromkeys(forms))[:MOST_DIGESTS]]


@lru_cache(maxsize=1024)  # Most jobs have the environment of the one before.
def _digests(name: str, value: str, salt: str) -> list[str]:
    return digests_of_secrets(((name, each) for each in sorted(secrets_in(name, value))), salt)


def _spellings(secret: str) -> set[str]:
    """As it is, and as `export -p`, `set -x`, an argv, `printf %q`, JSON and a URL write it."""
    return {
        secret,
        re.sub(r'[$`"\\]', r"\\\g<0>", secret),
        secret.replace("'", r"'\''"),
        secret.replace("'", "'\"'\"'"),
        re.sub(r"[^\w@%+=:./#~-]", r"\\\g<0>", secret),
        json.dumps(secret)[1:-1],
        quote(secret, safe="", errors="surrogateescape"),
    }


def _digest(name: str, secret: str, salt: str) -> str:
    raw = secret.encode(errors="surrogateescape")
    outline = raw[:SHORTEST].translate(OUTLINE).decode()
    name = re.sub(r"\W", "_", name[:100], flags=re.ASCII) or "_"
    return f"{name} {len(raw)} {outline} {salt} {hash_of(raw, salt)}"


def hash_of(raw: bytes, salt: str) -> str:
    return hashlib.blake2s(raw, digest_size=4, key=salt.encode()).hexdigest()


if __name__ == "__main__":  # See shell/secrets.bash.
    entries = sys.stdin.buffer.read().decode(errors="surrogateescape").split("\0")
    print(*digests_of((entry.partition("=")[::2] for entry in entries), sys.argv[1]), sep="\n")
