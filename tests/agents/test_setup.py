"""`sva setup`, with scripts in place of the harnesses. `real_harnesses` tries the real ones."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from supervisord_agent.harnesses import profiles
from supervisord_agent.harnesses.setup.choices import Choices
from supervisord_agent.harnesses.setup.plugin import plugins
from supervisord_agent_client import Invalid
from tests.harness import SVA
from tests.needs import require

UNSHARE, PATH = shutil.which("unshare"), os.environ["PATH"]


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


def test_a_printed_set_up_with_trust_says_that_the_users_rules_will_not_apply(box):
    said = [box.cli("setup", "claude-code", *trust).stdout for trust in ([], ["--trust"])]
    assert ["will not apply" in each for each in said] == [False, True]


@pytest.fixture
def user(box, monkeypatch):
    """A home folder, and a PATH with no harness on it."""
    (user := box.root / "user").mkdir()
    (user / "bin").mkdir()
    monkeypatch.setenv("HOME", str(user))
    monkeypatch.setenv("PATH", str(user / "bin"))
    for name in ("XDG_DATA_HOME", "XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    for name in ("CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    return user


def add_program(user, name, script=""):
    version = {"claude": "2.1.358", "opencode": "1.19.5"}.get(name, "1.0.0")
    answer = f'[ "$1" != --version ] || {{ echo {version}; exit; }}'
    (program := user / "bin" / name).write_text(f"#!/bin/sh\n{answer}\n{script}")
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
    before = json.dumps(
        kept | {"mcp": {"sva": {"command": ["sva", "mcp"]}, "other": {}}, "permission": rules}
    )
    (user / "linked.json").write_text(before)
    settings.symlink_to(user / "linked.json")

    said = box.cli("setup", "--install").stdout
    assert f"merged into {settings}" in said
    assert json.loads((user / "linked.json").read_text()) == kept
    assert settings.with_suffix(".json.before-sva").read_text() == before
    assert doctor_says(box, "opencode") == ["ok"]

    said = box.cli("setup", "--install", "--trust", "--sandbox=offline", "--writable=~/bin").stdout
    assert "They run inside sva's sandbox" in said
    assert settings.with_suffix(".json.before-sva").read_text() == before
    plugin = plugin_settings(user)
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


CLAUDE, GEMINI = ".claude/settings.json", ".gemini/settings.json"
OPENCODE = ".config/opencode/opencode.jsonc"
OUR_HOOKS = '"Stop": [{"hooks": [{"command": "sva hook"}]}]'
OUR_SERVER = '"sva": {"command": "/bin/sva", "args": ["mcp"]}'
# Python's `json` would change or refuse each of these. \udce9 is a byte that is not UTF-8.
ODD = f'"a": "\\ud83d \\u00e9 \udce9 //", "b": [1.10, 1e999, {"9" * 5000}], "b": null'


def saved(user, name, text):
    (path := user / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(text))
    return path


def install(user, harness):
    add_program(user, plugins()[harness].program, 'echo "$@" >> ~/asked')
    return list(plugins()[harness].install(Choices([], [], trust=False)))


@pytest.mark.parametrize(
    ("harness", "name", "text"),
    [
        ("claude-code", CLAUDE, f'\ufeff{{{ODD},\r\n\t"hooks": {{«{OUR_HOOKS}»}}}}'),
        ("claude-code", CLAUDE, f'{{"hooks": {{"A": null, "B": [3, {{}}]«,\n {OUR_HOOKS}»\n}}}}'),
        ("claude-code", CLAUDE, '{"hooks": null, "permissions": {"deny": "mcp__sva", "ask": [1]}}'),
        ("claude-code", CLAUDE, '["sva"]'),
        ("claude-code", CLAUDE, ""),
        ("gemini", GEMINI, f'{{"mcpServers": {{ // mine\r\n«{OUR_SERVER},»"b": {{}}}}, {ODD}}}'),
        ("gemini", GEMINI, f'{{"mcpServers": {{"b": 1«,» // mine\n«{OUR_SERVER}»}}}}'),
        ("gemini", GEMINI, f'{{"mcpServers": null /* {OUR_SERVER} */}}'),
        ("opencode", OPENCODE, '{"mcp": {"b": {},«\n  "sva": {"command": ["sva", "mcp"]},»\n},}'),
        ("opencode", OPENCODE, '{"mcp": ["sva"], "permission": "ask"}'),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_only_the_bytes_of_svas_own_entries_change(user, harness, name, text):
    """They are the ones between the guillemets."""
    before = text.replace("«", "").replace("»", "")
    (path := saved(user, name, before)).chmod(0o640)
    install(user, harness)
    assert path.read_bytes() == os.fsencode(re.sub("(?s)«.*?»", "", text))
    assert {each.stat().st_mode & 0o777 for each in path.parent.glob(f"{path.name}*")} == {0o640}


@pytest.mark.parametrize(("harness", "name"), [("claude-code", CLAUDE), ("opencode", OPENCODE)])
def test_broken_settings_are_named_before_anything_changes(user, harness, name):
    saved(user, name, '{"sva": 1,\n oops}')
    with pytest.raises(Invalid, match=f"{name}: .* line 2"):
        install(user, harness)
    assert not plugins()[harness].folder.exists()


def test_an_earlier_backup_is_not_overwritten(user):
    for number in (1, 2):
        path = saved(user, CLAUDE, f'{{"n": {number}, "hooks": {{{OUR_HOOKS}}}}}')
        install(user, "claude-code")
    copies = sorted(path.parent.glob("*.before-sva*"))
    assert [json.loads(copy.read_text())["n"] for copy in copies] == [1, 2]


def test_what_is_the_users_own_survives_although_it_is_named_sva(user):
    commands = ["lint-sva hook", "echo sva hook", "sva hook && notify", "sva hooks", "sva 'hook"]
    hooks = [{"matcher": "^mcp__sva__(x)", "hooks": [{"command": each}]} for each in commands]
    server = {"sva": {"command": "verify-sva", "args": ["mcp"]}}
    theirs = {
        CLAUDE: json.dumps({"hooks": {"Stop": hooks}, "permissions": {"deny": ["mcp__sva"]}}),
        ".claude.json": json.dumps({"mcpServers": server}),
        GEMINI: json.dumps({"mcpServers": server}),
        ".gemini/extensions/sva/gemini-extension.json": '{"name": "sva"}',
        OPENCODE: json.dumps({"mcp": {"sva": {"command": ["node", "sva.js"]}}}),
        ".config/opencode/plugins/sva.js": "export const Mine = () => ({});",
        ".codex/config.toml": '[mcp_servers.sva]\ncommand = "verify-sva"',
    }
    for name, text in theirs.items():
        saved(user, name, text)
    for harness in ("claude-code", "gemini", "opencode") * 2:
        install(user, harness)
    assert plugins()["codex"].server_name() == "sva-jobs"
    manifest = json.loads((plugins()["gemini"].folder / "gemini-extension.json").read_text())
    assert (manifest["name"], *manifest["mcpServers"]) == ("sva-jobs", "sva-jobs")
    assert 'mcpName = "sva-jobs"' in next(user.glob(".gemini/policies/*")).read_text()
    assert '"name": "sva-jobs"' in (user / ".config/opencode/plugins/sva-jobs.js").read_text()
    add_program(user, "codex", 'echo "$@" >> ~/asked')
    for plugin in plugins().values():
        list(plugin.uninstall())
    assert {name: (user / name).read_text() for name in theirs} == theirs
    assert os.listdir(user / ".config/opencode/plugins") == ["sva.js"]
    assert not re.search("mcp remove|uninstall sva$", (user / "asked").read_text(), re.MULTILINE)


def test_a_disk_that_fills_up_leaves_the_settings_whole_and_no_draft(box, user):
    enter = [UNSHARE, "--map-root-user", "--mount", "bash", "-c"]
    env = os.environ | {"PATH": f"{user}/bin:{PATH}"}
    trial = subprocess.run([*enter, "mount -t tmpfs none /tmp"], capture_output=True, env=env)
    require(trial.returncode == 0, "a mount namespace")
    add_program(user, "claude")
    # It fills one page, so the rule that sva adds needs another.
    Path("before").write_text('{"permissions": {"deny": ["mcp__sva"]}, "a": "'.ljust(4094) + '"}')
    script = f"""
        mkdir ~/.claude && mount -t tmpfs -o size=64k none ~/.claude && cp before ~/{CLAUDE}
        cat /dev/zero > ~/.claude/filler
        {shlex.join(SVA)} setup claude-code --install
        echo $? $(ls -A ~/.claude); cmp before ~/{CLAUDE}
    """
    done = subprocess.run([*enter, script], capture_output=True, text=True, env=env)
    assert (done.stdout, done.returncode) == ("1 filler settings.json\n", 0)
    assert f"No space left on device: '{user / CLAUDE}'" in done.stderr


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


def test_each_harness_is_found_by_the_name_of_its_file():
    assert {"claude-code", "cursor", "other"} < set(profiles.NAMES)
    assert [profiles.load(name).name for name in profiles.NAMES] == profiles.NAMES


def doctors_detail(box, harness):
    checks = json.loads(box.cli("doctor", "--json").stdout)["checks"]
    return next((each["status"], each["detail"]) for each in checks if each["name"] == harness)


def test_setup_and_doctor_say_when_the_harnesss_own_shell_makes_no_jobs(box, user):
    add_program(user, "opencode")
    assert "own shell is now a job" in box.cli("setup", "--install").stdout
    assert plugin_settings(user)["builtin"][4] == "builtin-shell"

    (user / "bin/opencode").write_text("#!/bin/sh\necho 2.0.0")
    assert "not jobs. Its version is 2.0.0" in box.cli("setup", "--install").stdout
    status, detail = doctors_detail(box, "opencode")
    assert (status, "Its version is 2.0.0" in detail) == ("warn", True)

    for option in ("--beside", "--host=elsewhere"):
        assert "jobs" not in box.cli("setup", "--install", option).stdout
        assert plugin_settings(user)["builtin"] is None
        assert doctor_says(box, "opencode") == ["ok"]


def test_doctor_says_when_an_older_sva_wrote_the_plugin(box, user):
    add_program(user, "opencode")
    box.cli("setup", "--install")
    (plugins()["opencode"].folder / "sva-version").unlink()
    assert doctors_detail(box, "opencode") == ("warn", "Another version of sva wrote its plugin.")


def test_doctor_says_when_claude_code_has_started_without_the_mod(box, user):
    add_program(user, "claude", """echo '[{"id": "sva@supervisord-agent", "enabled": true}]'""")
    box.cli("setup", "--install")
    assert doctor_says(box, "claude-code") == ["ok"]
    folder = user / ".local/share/supervisord-agent/plugins/claude-code"
    *_, at_start = json.loads((folder / "sva/hooks/hooks.json").read_text())["hooks"][
        "SessionStart"
    ]
    subprocess.run(at_start["hooks"][0]["command"], shell=True, env={"PATH": PATH}, check=True)
    status, detail = doctors_detail(box, "claude-code")
    assert (status, "did not load sva's mod" in detail) == ("warn", True)
