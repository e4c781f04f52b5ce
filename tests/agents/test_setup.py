"""`sva setup`, with scripts in place of the harnesses. `real_harnesses` tries the real ones."""

import json
import os
import shlex
import shutil
import subprocess
import tomllib

import pytest

from tests.needs import require

NODE = shutil.which("node")


def claude_code(add, settings):
    hooks = json.loads(settings)["hooks"]
    (stop,) = hooks["Stop"][0]["hooks"]
    assert stop["asyncRewake"]
    server = json.loads(shlex.split(add)[-1])
    argv = [server["command"], *server["args"]]
    assert shlex.split(stop["command"]) == ["hook" if word == "mcp" else word for word in argv]
    return argv


def codex(text):
    server = tomllib.loads(text)["mcp_servers"]["sva"]
    return [server["command"], *server["args"]]


def gemini(text):
    server = json.loads(text)["mcpServers"]["sva"]
    return [server["command"], *server["args"]]


def opencode(text):
    return json.loads(text)["mcp"]["sva"]["command"]


FORMATS = {"claude-code": claude_code, "codex": codex, "opencode": opencode}
FORMATS |= dict.fromkeys(["gemini", "cursor", "copilot"], gemini)


@pytest.mark.parametrize(("harness", "argv_in"), FORMATS.items())
def test_setup_quotes_the_command_in_each_format(box, harness, argv_in):
    owner = """it's "$(me)" \\ 🦆"""
    steps = box.json("setup", harness, "--owner", owner)["steps"]
    argv = argv_in(*(step["text"] for step in steps))
    assert argv[4] == "mcp"
    assert argv[6:8] == [f"--owner={owner}", f"--home={box.home}"]
    assert "Serve the agent tools" in subprocess.check_output([*argv, "--help"], text=True)


@pytest.fixture
def user(box, monkeypatch):
    """A home folder, and a PATH with no harness on it."""
    (user := box.root / "user").mkdir()
    (user / "bin").mkdir()
    monkeypatch.setenv("HOME", str(user))
    monkeypatch.setenv("PATH", str(user / "bin"))
    for name in ("XDG_DATA_HOME", "XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    return user


def add_program(user, name, script=""):
    (program := user / "bin" / name).write_text(f"#!/bin/sh\n{script}")
    program.chmod(0o755)


def plugin_settings(user):
    script = (user / ".config/opencode/plugins/sva.js").read_text()
    return json.loads(script.partition(" = ")[2].partition(";\n")[0])


def doctor_says(box, harness):
    checks = json.loads(box.cli("doctor", "--json").stdout)["checks"]
    return [check["status"] for check in checks if check["name"] == harness]


@pytest.mark.usefixtures("bubblewrap_works")
def test_installing_replaces_a_set_up_by_hand_and_keeps_the_rest(box, user):
    add_program(user, "opencode")
    (settings := user / ".config/opencode/opencode.json").parent.mkdir(parents=True)
    kept = {"theme": "é", "mcp": {"other": {}}, "permission": {"sva_job_send": "deny"}}
    rules = kept["permission"] | {"sva_shell": "allow"}
    before = json.dumps(kept | {"mcp": {"sva": {"command": []}, "other": {}}, "permission": rules})
    (user / "linked.json").write_text(before)
    settings.symlink_to(user / "linked.json")

    said = box.cli("setup", "--install").stdout
    assert f"merged into {settings}" in said
    assert json.loads((user / "linked.json").read_text()) == kept
    assert settings.with_suffix(".json.before-sva").read_text() == before
    assert plugin_settings(user)["permissions"] == {"sva_shell": "ask", "sva_job_send": "ask"}
    assert doctor_says(box, "opencode") == ["ok"]

    said = box.cli("setup", "--install", "--trust", "--sandbox=offline", "--writable=~/bin").stdout
    assert "without asking, inside sva's sandbox" in said
    assert settings.with_suffix(".json.before-sva").read_text() == before
    plugin = plugin_settings(user)
    assert set(plugin["permissions"].values()) == {"allow"}
    assert plugin["server"]["command"][-2:] == ["--sandbox=offline", f"--writable={user}/bin"]

    (user / ".config/opencode/plugins/sva.js").unlink()
    assert doctor_says(box, "opencode") == ["fail"]
    assert "Removed the plugin" in box.cli("setup", "--uninstall").stdout
    assert "Nothing was changed" in box.cli("setup", "--uninstall").stdout
    assert doctor_says(box, "opencode") == []


def test_claude_codes_settings_lose_only_svas_hooks_and_its_rules_still_hold(box, user):
    add_program(user, "claude")
    merged = json.loads(box.json("setup", "claude-code")["steps"][1]["text"])
    theirs = {"type": "command", "command": "notify-send 'sva is done'"}
    merged["hooks"]["Stop"][0]["hooks"].append(theirs)
    (settings := user / ".claude/settings.json").parent.mkdir()
    settings.write_text(json.dumps(merged | {"permissions": {"deny": ["mcp__sva__shell", "Read"]}}))
    assert box.cli("setup", "--install").returncode == 0
    denied = ["mcp__sva__shell", "Read", "mcp__plugin_sva_sva__shell"]
    kept = {"hooks": {"Stop": [{"hooks": [theirs]}]}, "permissions": {"deny": denied}}
    assert json.loads(settings.read_text()) == kept


@pytest.mark.parametrize(
    ("rules", "action"),
    [
        ({"*": "allow"}, "ask"),
        ({"sva_*": "deny"}, None),
        ({"bash": {"*": "deny", "git status": "allow"}}, "deny"),
        ({"*": "deny"}, "deny"),
    ],
)
def test_opencodes_plugin_adds_no_rule_that_would_beat_the_users(box, user, rules, action):
    require(NODE, "Node.js")
    add_program(user, "opencode")
    box.cli("setup", "--install")
    module = shutil.copy(user / ".config/opencode/plugins/sva.js", user / "sva.mjs")
    config = {"permission": rules, "agent": {"plan": {"permission": {"bash": "deny"}}}}
    script = f"""
        const config = {json.dumps(config)};
        import({json.dumps(str(module))}).then(({{ Sva }}) => Sva({{}}))
            .then((hooks) => hooks.config(config)).then(() => console.log(JSON.stringify(config)));
    """
    config = json.loads(subprocess.check_output([NODE, "-e", script]))
    assert config["permission"].get("sva_shell") == action
    assert config["agent"]["plan"]["permission"]["sva_shell"] == "deny"


def test_a_harness_that_fails_does_not_stop_the_others(box, user):
    add_program(user, "claude", "echo plugins are forbidden here >&2; exit 1")
    add_program(user, "opencode")
    done = box.cli("setup", "--install")
    assert done.returncode == 1
    assert "plugins are forbidden here" in done.stderr
    assert plugin_settings(user)["hook"][4:6] == ["hook", "--harness=opencode"]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("", "Add --install"),
        ("--install", "None of claude, codex, gemini, opencode is on PATH"),
        ("codex --install", "`codex` is not on PATH"),
        ("cursor --install", "`sva setup cursor` prints"),
        ("--install --uninstall", "not both"),
        ("codex --writable=.", "Give --sandbox too"),
        ("codex --sandbox=workspace --writable=missing", "Create it first"),
    ],
)
def test_a_mistake_changes_nothing_and_names_the_next_step(box, user, arguments, advice):
    done = box.cli("setup", *arguments.split())
    assert done.returncode != 0
    assert advice in done.stderr
    assert os.listdir(user) == ["bin"]
