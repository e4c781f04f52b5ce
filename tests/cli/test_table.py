"""Tables line up, in a pipe and on a terminal."""

import sys

import click

from supervisord_agent.cli.display.render import print_table

ROWS = [
    {"ID": "j1", "STATE": "failed", "NAME": "日本語", "COMMAND": "echo 日本語日本語日本語"},
    {"ID": "j2", "STATE": "queued", "NAME": None, "COMMAND": "make everything else"},
]
NOTES = ["", "waiting for a slot, and then for much more"]
ROWS = [row | {"NOTE": note} for row, note in zip(ROWS, NOTES, strict=True)]


def test_a_pipe_gets_whole_lines_with_wide_characters_lined_up(capsys):
    print_table(ROWS)
    assert capsys.readouterr().out.splitlines() == [
        "ID  STATE   NAME    COMMAND",
        "j1  failed  日本語  echo 日本語日本語日本語",
        f"j2  queued  -       make everything else  # {NOTES[1]}",
    ]


def test_a_terminal_gets_colours_if_it_wants_them_and_lines_that_fit(capsys, monkeypatch):
    def shown(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        print_table(ROWS)
        return capsys.readouterr().out

    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert click.style("failed", fg="red") in shown(COLUMNS="31", TERM="xterm", NO_COLOR="")
    assert "  failed  " in shown(NO_COLOR="1")
    assert shown(TERM="dumb").splitlines() == [
        "ID  STATE   NAME   COMMAND",
        "j1  failed  日本…  echo 日本語…",
        "j2  queued  -      make everyt…",
        "  └ waiting for a slot, and th…",
    ]
