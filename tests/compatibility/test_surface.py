"""Programs that were written against a release keep working."""

import msgspec

from supervisord_agent_client import Client, adapter, text, tools
from supervisord_agent_client.protocol import wire
from tests.compatibility import surface


def test_nothing_public_was_removed_or_changed():
    assert surface.broken(surface.pinned(), surface.current()) == []


def test_the_pins_catch_breaks_and_let_additions_through(monkeypatch):
    before = surface.current()

    def breaks(owner, name, replacement):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, replacement)
            return bool(surface.broken(before, surface.current()))

    assert not breaks(
        Client, "cancel", lambda self, id, grace=5.0, novel=None, *, signal=None: None
    )
    assert breaks(Client, "cancel", lambda self, id, novel=None, grace=5.0, *, signal=None: None)
    assert breaks(Client, "cancel", lambda self, id, grace=5.0, *, signal=None, novel: None)
    assert breaks(Client, "cancel", lambda self, id, grace=9.0, *, signal=None: None)
    assert breaks(surface.sva.get_command(None, "cancel"), "params", [])
    assert breaks(wire, "Piece", msgspec.defstruct("Piece", [("data", str)]))
    assert breaks(text, "clean", lambda raw, width: "")
    assert breaks(tools, "notification", lambda: "")
    assert breaks(adapter.Adapter, "saved", lambda self, delivery: None)  # No longer awaited.

    shell, *others = tools.TOOLS

    def with_shell(**changes):
        return [shell._replace(schema=shell.schema | changes), *others]

    more = shell.schema["properties"] | {"novel": {"type": "string"}}
    assert not breaks(tools, "TOOLS", with_shell(properties=more))
    assert breaks(tools, "TOOLS", with_shell(properties=more, required=["command", "novel"]))
    assert breaks(tools, "TOOLS", with_shell(properties=more | {"cwd": {"type": "integer"}}))
    assert breaks(tools, "TOOLS", others)
