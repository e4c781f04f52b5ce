"""The secrets that a text itself points out, as in `"api_key": "…"` or `https://me:…@host`.

A model cannot write a mask back, so a false one does harm. That is why the name and the value must
both tell: the name says secret, and the value is random, which code and dummies are not.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from string import ascii_letters, digits
from typing import NamedTuple

from supervisord_agent import secret_values

REACH = 8 << 10
"""How far a secret may go on from its label, and still be found in a slice of the text."""

_MOST_DIGESTS = 20  # Each one slows all masking.
_MOST_KEY_LINES = 64  # An RSA key of 4,096 bits has 50.
_SHORTEST_TOKEN = 16
_LONGEST_NAME = 60
_MOST_JUDGED = 100
_IN_A_NAME = f"{ascii_letters}{digits}_-".encode()

_COLOUR = rb"\x1b\[[\d;]{0,20}+[mKk]"
_COLOURS = re.compile(_COLOUR)
_GAP = rb"""(?:[] \t"'\\]|%b){0,60}+""" % _COLOUR
_NO_LABEL = rb"(?<=:secret):\S|(?<=pwd)=/|(?<=checksum/secret)"  # An ARN, `env`, a Helm chart.
_SIGN = rb"""(?!%b)%b(?:=>|:=|[:=])%b|>| ++["']?""" % (_NO_LABEL, _GAP, _GAP)
_WORDS = b"key token secret pass pw auth cred _pat bearer sig(?==)"
# A search for each word is quicker than one for all, and holds the GIL for less long.
_LABELS = [
    re.compile(
        rb"%b(?:[\w-]|%b){0,40}+(%b)(?:(?:bearer|basic|token) )?(?=[!-~]{8}|[!-~]+\Z)"
        % (word, _COLOUR, _SIGN)
    )
    for word in _WORDS.split()
]
# A value: up to its closing quote, to the end of a `NAME=value` line, or else of a token's bytes.
_QUOTED = re.compile(rb"""(?:[!#-&(-[\]-~]|\\[/u$`])++(?=\\*["']|\Z)""")
_REST_OF_LINE = re.compile(rb"[!#-&(-~]{1,200}+(?<![;,])(?![ -~])")
_BARE = re.compile(rb"(?:\d++:)?[\w+/.~!@#$%^*-]++=*+[(\[]?")
_LOGIN = re.compile(rb"://(?:[\w.%+-]{0,200}+:)?((?:(?![/\"'\\])[!-~]){1,1000})(?:@|\Z)")

_OTHER_NAME = re.compile(
    r"^_KEYS?$|_(NEXT|PAGE|STARTING|CONTINUATION|SYNC|GPG|PGP|HOST|PUB|SITE)_?(TOKEN|KEY)|PUBLIC"
    r"|_(HASH|DIGEST|SHA\d*|CHECKSUM|FINGERPRINT|IDS|ADDR|ADDRESS|AMZ_CREDENTIAL)$"
)
# As `ClientToken` and `ChangeToken` are, in many an API.
_MAY_NAME_AN_ID = re.compile(r"\w(?<!AUTH)(?<!API)(?<!ACCESS)(?<!REFRESH)_TOKEN$")
_OTHER_VALUE = re.compile(
    r"^([<{\[(,;.~]|\$\w|\+.*\+$)|\$[({]|::|([(\[]|Key|Token)$"  # code
    r"|^(sha\d+[-:]|\w+://|arn:|\d{4}-\d\d-\d\d|.{0,60}\.[a-z]{2,4}$)"  # other things
    r"|(?i:example)|\.\.\."  # dummies
)
_UUID = re.compile(r"(?i).*[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
_HASH_OR_ID = re.compile(r"(?i)(.*[-_:/])?[\da-f]{12,}([-_:/.].*)?")
_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_PRONOUNCEABLE = re.compile(
    r"(?i)(?=.*[aeiouy])(?!.*([^aeiouy]{5}|[jqvz][^aeiouy]|[^aeiouynrbds][jqxz]))[a-z]{3,}"
)

_KEY_BEGINS = re.compile(rb"-----BEGIN [A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_BASE64 = rb"(?:[A-Za-z\d+/=]|\\/)"
# Before a line can come an indent, a number, a file's name or a diff's `+`. Only the last is short.
_KEY_LINE = re.compile(
    rb"(?>\\{1,4}[rn]|%b|(?!-----)[\s\S]){0,200}?(?!\+)(%b{40,}+|%b++(?![\t:-])"
    rb"(?=(?:\\{1,4}[rn]|[^\w\n]){0,9}?(?:\n.{0,200}?)?(?:-----END|(?P<may_go_on>\Z))))"
    % (_COLOUR, _BASE64, _BASE64)
)


class Value(NamedTuple):
    name: str
    begin: int
    end: int
    is_secret: bool = True


class _Label(NamedTuple):
    name: str
    widest: re.Pattern[bytes]
    """What its value may take in."""
    ids: re.Pattern[str] | None
    """The random values that, under this name, are likelier to be ids."""


def find(data: bytes, is_unfinished: bool = False) -> Iterator[Value]:
    """In no order, and some more than once."""
    values = chain(_named(data), _in_urls(data), _private_keys(data, is_unfinished))
    return (value for value in values if value.is_secret)


def undecided_from(data: bytes) -> int:
    """Where the value begins that more text could still turn into a secret, or else the end."""
    last = data[-REACH:]
    begins = (each.begin for each in chain(_named(last), _in_urls(last)) if each.end == len(last))
    return len(data) - len(last) + min(begins, default=len(last))


def digests_in(data: bytes) -> list[str]:
    """For a command or a file, whose secrets a job may print without their labels."""
    found = (each for each in chain(_named(data), _in_urls(data)) if each.is_secret)
    key_lines = islice(_private_keys(data, False), _MOST_KEY_LINES)
    return secret_values.digests_of_secrets(
        (name, data[begin:end].decode())
        for name, begin, end, _ in chain(islice(found, _MOST_DIGESTS), key_lines)
    )


def _named(data: bytes) -> Iterator[Value]:
    """As in a variable, a setting, an option or a header."""
    lower = data.lower()
    for match in chain.from_iterable(pattern.finditer(lower) for pattern in _LABELS):
        before = data[max(0, match.start() - _LONGEST_NAME) : match.start(1)]
        plain = _COLOURS.sub(b"", before)
        name = plain[len(plain.rstrip(_IN_A_NAME)) :]
        if not (label := _label(name.decode(), _COLOURS.sub(b"", match[1]).decode())):
            continue
        if value := label.widest.match(data, match.end()) or _BARE.match(data, match.end()):
            text = value[0][:_MOST_JUDGED].decode()
            is_long = len(text) >= _SHORTEST_TOKEN or "PASS" in label.name or "PW" in label.name
            is_id = label.ids and label.ids.fullmatch(text)
            yield Value(label.name, *value.span(), is_long and not is_id and _is_random(text))


@lru_cache(maxsize=256)
def _label(written: str, sign: str) -> _Label | None:
    """`None` if the name does not say secret."""
    name = "_" + re.sub(r"-|(?<=[a-z])(?=[A-Z])", "_", written.strip("-_")).upper()
    is_variable, is_space = written.isupper() and sign.startswith("="), not sign.strip(" \"'")
    unquoted = _REST_OF_LINE if is_variable else _BARE
    widest = _QUOTED if sign.endswith(("'", '"')) else unquoted
    if name.endswith(("_AUTHORIZATION", "_BEARER")):
        return _Label("TOKEN", widest, None)
    if _OTHER_NAME.search(name) or (written == "PASS" and not is_variable):  # A test's verdict.
        return None
    if secret_values.SURE_NAME.search(name):
        if is_space and not written.startswith("--"):  # It may be a sentence.
            return _Label(name[1:], widest, _HASH_OR_ID)
        may_be_an_id = _MAY_NAME_AN_ID.search(name) and not written.isupper()
        return _Label(name[1:], widest, _UUID if may_be_an_id else None)
    if secret_values.may_name_a_secret(name) and not is_space:
        return _Label(name[1:], widest, None if is_variable else _HASH_OR_ID)
    return None


def _in_urls(data: bytes) -> Iterator[Value]:
    for login in _LOGIN.finditer(data):
        is_secret = login[0].endswith(b"@") and _is_random(login[1].decode())
        yield Value("PASSWORD", *login.span(1), is_secret)


def _private_keys(data: bytes, is_unfinished: bool) -> Iterator[Value]:
    """Each line alone, so that the lines keep their numbers."""
    for header in _KEY_BEGINS.finditer(data):
        line = _KEY_LINE.match(data, header.end())
        if line and line["may_go_on"] is None and not _is_random(line[1].decode()):
            continue
        while line and (is_unfinished or line["may_go_on"] is None):
            yield Value("PRIVATE_KEY", *line.span(1))
            line = _KEY_LINE.match(data, line.end())


def _is_random(value: str) -> bool:
    """Whether it mixes cases or digits, and enough is left without words, `xxx` and `a1b2c3`."""
    value = value[:_MOST_JUDGED]
    if secret_values.ORDINARY.fullmatch(value) or _OTHER_VALUE.search(value):
        return False
    parts = _PART.findall(value)
    switches = len(parts) - len(re.findall(r"[^\W_]+", value))
    rest = "".join(each for each in parts if not _PRONOUNCEABLE.fullmatch(each)).encode()
    # A character is no surprise if it continues a run such as `aa`, `ab` or `a1b`.
    triples = zip(b"  " + rest, b" " + rest, rest, strict=False)
    surprises = sum(c - b not in (0, 1) and c - a != 1 for a, b, c in triples)
    return switches >= 3 and surprises >= max(8, min(0.4 * len(value), 12))
