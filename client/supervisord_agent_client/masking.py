"""Hiding the values of secret variables in text that a model will read."""

import html
import re
from collections.abc import Mapping

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?|APIKEY|_(KEY|PASS|PAT|AUTH))"
    r"(_(KEY|BASE|\d+))*$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"\A[\w+]+://[^/:@\s]*:([^/\s]+)@")
# Hiding a short value, a plain word or a path would garble output that has nothing to do with it.
_ORDINARY = re.compile(r".{0,7}|[a-z]{0,12}|~?/[\w.-]+(/[\w.-]+)*/?(?<=[\w/])", re.DOTALL)


def secret_in(name: str, value: str) -> str | None:
    """The secret that this variable holds: its whole value, or the password in a URL."""
    if not _SECRET_NAME.search(name):
        value = found[1] if (found := _URL_PASSWORD.match(value)) else ""
    return None if _ORDINARY.fullmatch(value) else value


class Mask:
    """It never forgets a value, because a job can print one that has since been unset."""

    def __init__(self, *, is_on: bool = True) -> None:
        self._is_on = is_on
        self._names: dict[str, str] = {}

    def learn(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items() if self._is_on else ():
            # Each line counts alone, since a result may number the lines or show only some.
            for line in (secret_in(name, value) or "").splitlines():
                if not _ORDINARY.fullmatch(line):
                    self._names[line] = self._names[html.escape(line, quote=False)] = name

    def apply(self, text: str) -> str:
        for secret in sorted(self._names, key=len, reverse=True):
            text = text.replace(secret, f"[masked ${self._names[secret]}]")
        return text
