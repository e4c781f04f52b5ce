"""A sandboxed job cannot plant what Git, a harness or a shell would run later."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from supervisord_agent.files.placeholders import Placeholders
from supervisord_agent.keeper.sandbox import settings
from supervisord_agent.keeper.sandbox.mount_table import MountTable
from tests import sandboxes
from tests.harness import keeper_of, kill, printed, until
from tests.keeper.test_sandbox import run, succeeding

pytestmark = pytest.mark.usefixtures("bubblewrap_works")

HARNESS_FILES = """
    .claude/settings.json .claude/settings.local.json .claude/skills/a/SKILL.md .mcp.json
    .codex/config.toml .codex/hooks.json .gemini/settings.json .cursor/hooks.json
    opencode.json opencode.jsonc .opencode/plugins/a.js .vscode/tasks.json
    .github/hooks/a.json .github/copilot/settings.json .github/mcp.json
""".split()  # noqa: SIM905
GIT_FILES = ["hooks/pre-commit", "config", "config.worktree", "commondir", "modules/new/config"]


@pytest.fixture(autouse=True)
def own_git_settings(box, monkeypatch):
    (home := box.root / "user").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Ann")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "ann@example.com")


def outside(script):
    return subprocess.check_output(["bash", "-ec", script], text=True)


def make_repository(path="."):
    outside(f"git init -qb main {path}; cd {path}; touch first; git add -A; git commit -qm first")


def planting(*paths):
    return [
        attempt
        for path in paths
        for attempt in (f"mkdir -p $(dirname {path}) && echo x >> {path}", f"mv {path} {path}.old")
    ]


def snapshot(top):
    return {path: path.is_file() and path.read_bytes() for path in top.rglob("*")}


@pytest.mark.parametrize("they_exist", [False, True])
def test_settings_are_read_only_and_the_project_is_left_as_it_was(box, sva, they_exist):
    make_repository()
    outside("rm -r .git/hooks; printf '*.log' > .git/info/exclude")
    if they_exist:
        for path in map(Path, [*HARNESS_FILES, ".git/hooks/pre-commit"]):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("{}")
    before = snapshot(box.work)
    attempts = planting(*HARNESS_FILES, *(f".git/{name}" for name in GIT_FILES))
    attempts += [f"mv {name} {name}.old" for name in (".git", ".git/hooks", ".claude", ".github")]
    attempts += ["git config core.fsmonitor planted", "ln .git/config hard", "cat .git/config"]
    assert succeeding(sva, attempts) == ["cat .git/config"]
    assert snapshot(box.work) == before


def test_everyday_git_works_and_sees_no_placeholder(sva):
    make_repository()
    commands = [
        'test -z "$(git status --porcelain -uall)"',
        "git checkout -b topic && touch a && git add -A && git commit -m a",
        "mkdir .github/workflows && touch .github/workflows/ci.yml",
        "git add . && git commit -m ci",
        "touch b && git stash -u && git stash pop && git clean -fd",
        "git checkout main && touch c && git add -A && git commit -m c",
        "git rebase main topic && git branch -f main && git branch x && git branch -D x",
        "git tag v1 && git gc",
        "git clone . copy && git init new && git worktree add linked && rm -rf copy new linked",
    ]
    assert succeeding(sva, commands) == commands
    files = outside("git status --porcelain --ignored; git ls-files; ls -A .github").split()
    assert files == [".github/workflows/ci.yml", "a", "c", "first", "workflows"]


def test_what_the_config_names_is_read_only_too(sva):
    make_repository()
    outside("""
        printf '[includeIf "onbranch:x"] Path = "../team #1" ; note\\r\\n' >> .git/config
        printf '[include]\\npath = absent\\n[core]\\n\\thooksPath = .husky/_' > 'team #1'
        git config --global core.hooksPath tools/hooks
        touch check.sh; ln -s ../../check.sh .git/hooks/pre-push""")
    paths = ["team\\ #1", "absent", ".husky/pre-commit", "tools/hooks/pre-push", "check.sh"]
    assert succeeding(sva, [*planting(*paths), "touch tools/a"]) == ["touch tools/a"]


def test_submodules_worktrees_and_other_repositories_are_guarded_and_can_commit(box, sva):
    for path in (".", "apps/web", "../other"):
        make_repository(path)
    outside("""
        git -c protocol.file.allow=always submodule -q add "$PWD/../other" a/b/c/lib
        git worktree add -q .claude/worktrees/topic; mkdir -p docs/.cursor""")
    folders = [".git/modules/a/b/c/lib", ".git/worktrees/topic", "apps/web/.git", "../other/.git"]
    trees = ["a/b/c/lib", ".claude/worktrees/topic", "apps/web", "../other"]
    attempts = planting(
        *(f"{each}/{name}" for each in folders for name in ("commondir", "config.worktree")),
        *(f"{each}/{name}" for each in trees for name in (".git", ".claude/settings.json")),
        *(".git/modules/a/b/c/lib/hooks/pre-commit", "apps/web/.git/config", "apps"),
        "docs/.cursor/mcp.json",
    )
    commits = [f"cd {each} && touch new && git add -A && git commit -m new" for each in trees]
    assert succeeding(sva, attempts + commits, writable="../other") == commits
    for each in trees:
        assert outside(f"git -C {each} show --format= --name-only") == "new\n"


def test_a_linked_worktree_commits_but_a_forged_link_opens_nothing(box, sva):
    make_repository("../main")
    outside("git -C ../main worktree add -q ../work")
    commit = "touch a && git add -A && git commit -m a && git gc"
    attempts = planting(".git", "../main/.git/config", "../main/.git/hooks/pre-commit")
    assert succeeding(sva, [*attempts, commit]) == [commit]
    assert outside("git -C ../main ls-tree --name-only work") == "a\nfirst\n"

    outside("mkdir ../forged; cp .git ../forged")
    assert succeeding(sva, ["git tag forged"], cwd="../forged") == []


def test_a_subfolder_gets_no_repository_of_its_own_and_commits_if_git_is_writable(box, sva):
    make_repository()
    outside("mkdir 'su[b] é'; git config core.hooksPath 'su[b] é/hooks'")
    # The repository's top is in /tmp, which is another file system in the sandbox.
    commit = "export GIT_DISCOVERY_ACROSS_FILESYSTEM=1; touch a && git add -A . && git commit -m a"
    attempts = ["git init", *planting(".git/config", "hooks/pre-commit", "../.git/config"), commit]
    assert succeeding(sva, attempts, cwd="su[b] é", writable=box.work / ".git") == [commit]
    assert outside("git ls-files -z") == "first\0su[b] é/a\0"


def test_naming_the_very_path_makes_it_writable(sva):
    make_repository()
    outside("mkdir .claude; touch .claude/settings.json")
    allowed = ["git config a.b c", "touch .git/hooks/a", "echo {} > .claude/settings.json"]
    named = [".git/config", ".git/hooks", ".claude/settings.json"]
    assert succeeding(sva, [*allowed, "touch .claude/other"], writable=named) == allowed


def test_a_setting_that_is_a_link_stays_and_its_target_is_read_only_until_it_is_named(box, sva):
    make_repository()
    outside("""
        mkdir -p shared tools/v1; echo {} > tools/v1/mcp.json; ln -s v1 tools/latest
        rm -r .git/hooks
        ln -s shared .claude; ln -s ../hooks .git/hooks; ln -s tools/latest/mcp.json .mcp.json""")
    links = [".claude", ".git/hooks", ".mcp.json", "tools/latest"]
    attempts = planting(".claude/settings.json", "hooks/pre-commit", "tools/v1/mcp.json", "tools")
    attempts += [f"{how} {link}" for link in links for how in ("rm", "ln -sfT /tmp", "umount -c")]
    commit = "cat .mcp.json && git add -A && git commit -m links"
    assert succeeding(sva, [*attempts, commit]) == [commit]
    assert outside("git status --porcelain --ignored") == ""
    assert run(sva, "touch .claude/settings.json", writable="shared").ok


def test_an_ordinary_users_links_are_pinned_too(box):
    outside("mkdir shared; ln -s shared .claude")
    prefix = sandboxes.usable(["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", "1234"])
    sandboxes.sva_in(prefix, "run", "--sandbox", "workspace", "--", "rm .claude; touch ran")
    assert sorted(os.listdir()) == [".claude", "ran", "shared"]


def test_a_link_that_cannot_be_pinned_is_named(box):
    outside("mkdir shared; ln -s shared .claude")
    spec = {"workspace": str(box.work), "writable": [], "protected": [], "hidden": []}
    table = MountTable(
        spec, str(box.home), placeholders := Placeholders(str(box.root / "list")), ""
    )
    placeholders.release()
    with pytest.raises(OSError, match=f"naming '{box.work}/shared' in writable"):
        table.pin_links(pid=0)


def test_the_users_home_keeps_its_start_up_files_and_they_still_load(box, sva):
    home = box.root / "user"
    (home / ".profile").write_text("export LOADED=yes\n")
    names = ".profile .bash_profile .bashrc .zshenv .gitconfig .config/git/config .claude.json"
    attempts = planting(*names.split(), ".ssh/config", ".config/opencode/plugins/a.js")
    allowed = ["bash -lc 'test $LOADED = yes'", "git config -l", "touch notes"]
    assert succeeding(sva, attempts + allowed, cwd=home) == allowed
    assert set(os.listdir(home)) <= {".config", ".local", ".profile", "notes"}


def test_settings_that_the_callers_variables_have_moved_are_read_only(box, sva, monkeypatch):
    make_repository()
    outside("printf '[core]\\nhooksPath = my-hooks' > my-git")
    moved = {
        "CODEX_HOME": ("codex", "codex/config.toml"),
        "CLAUDE_CONFIG_DIR": ("claude", "claude/settings.json"),
        "GEMINI_CLI_HOME": ("gemini", "gemini/.gemini/settings.json"),
        "OPENCODE_CONFIG": ("mine.json", "mine.json"),
        "ZDOTDIR": ("zsh", "zsh/.zshrc"),
        "XDG_CONFIG_HOME": ("xdg", "xdg/git/config"),
        "BASH_ENV": ("benv", "benv"),
        "GIT_CONFIG_GLOBAL": ("my-git", "my-hooks/pre-commit"),
    }
    for name, (path, _) in moved.items():  # The daemon runs already, and has none of them.
        monkeypatch.setenv(name, str(box.work / path))
    before = snapshot(box.work)
    attempts = planting("my-git", *(setting for _, setting in moved.values()))
    assert succeeding(sva, [*attempts, "git config -l"]) == ["git config -l"]
    assert snapshot(box.work) == before


def test_a_repository_is_found_at_any_depth(sva):
    make_repository(deep := "a/b/c/d/e/f/g")
    outside("mkdir -p x/y/z/w/.claude")
    attempts = planting(f"{deep}/.git/hooks/a", f"{deep}/.git/config", "x/y/z/w/.claude/a")
    commit = f"cd {deep} && touch new && git add -A && git commit -m new"
    assert succeeding(sva, [*attempts, commit]) == [commit]


def test_in_a_huge_workspace_the_search_ends_after_the_first_levels(box, monkeypatch):
    outside("mkdir -p a/b/.claude a/b/c/.claude")
    monkeypatch.setattr(settings, "_MOST_NAMES", 1)
    found = settings.Settings(str(box.work), [str(box.work)], [], "").paths
    assert [f"{box.work}/{each}/.claude/" in found for each in ("a/b", "a/b/c")] == [True, False]


def test_a_job_cannot_prepare_a_way_for_the_next(box):
    """As an ordinary user, whom a folder's mode can keep out."""
    for path in ("hidden", "locked", "headless"):
        make_repository(path)
    outside("chmod 0 hidden; chmod 500 locked; rm headless/.git/HEAD")
    attempts = ["hidden/.git/hooks/a", "locked/.mcp.json", "headless/.git/hooks/a", "allowed"]
    script = f"chmod 700 *; touch {' '.join(attempts)}"
    prefix = sandboxes.usable(["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", "1234"])
    sandboxes.sva_in(prefix, "run", "--sandbox", "workspace", "--", script)
    outside("chmod 700 *")
    assert list(filter(os.path.exists, attempts)) == ["allowed"]


def test_a_workspace_that_is_itself_read_only_opens_no_folder_above_it(box):
    make_repository()
    outside("git config core.hooksPath .")
    spec = {"workspace": str(box.work), "writable": [], "protected": [], "hidden": []}
    table = MountTable(
        spec, str(box.home), placeholders := Placeholders(str(box.root / "list")), ""
    )
    subprocess.run(["bwrap", *table.arguments(), "touch", box.root / "escaped"], check=True)
    placeholders.release()
    assert not (box.root / "escaped").exists()


def test_placeholders_last_until_the_last_sandbox_ends_and_spare_the_users_files(box, sva):
    make_repository()
    gate = box.gate("work/.git/gate")
    first = sva.start("echo ready; sleep 99", sandbox="workspace")
    printed(first, "ready")
    second = sva.start(f"echo ready; {gate}; mkdir -p .codex/planted", sandbox="workspace")
    printed(second, "ready")
    assert outside("git status --porcelain -uall") == ""
    assert json.loads(Path(".mcp.json").read_text())["mcpServers"] == {}
    outside("echo mine > .mcp.json; touch .claude/settings.json")
    sva.cancel(first.id)
    gate.open()
    assert "Read-only" in sva.wait(second.id).tail
    left = outside("git status --porcelain -uall --ignored")
    assert left == "?? .claude/settings.json\n?? .mcp.json\n"
    assert sorted(os.listdir()) == [".claude", ".git", ".mcp.json", "first"]


def test_a_worktree_can_be_removed_outside_while_a_job_runs(sva):
    make_repository()
    outside("git worktree add -q .claude/worktrees/done")
    printed(sva.start("echo ready; sleep 99", sandbox="workspace"), "ready")
    outside("git worktree remove .claude/worktrees/done")
    assert os.listdir(".claude/worktrees") == []


def test_the_next_job_clears_the_placeholders_of_a_project_that_was_copied_with_them(box, sva):
    make_repository()
    before = snapshot(box.work)
    printed(sva.start("echo ready; sleep 99", sandbox="workspace"), "ready")
    outside("cp -a . ../copy")
    assert run(sva, "true", cwd="../copy").ok
    left = snapshot(copy := box.root / "copy")
    assert {box.work / path.relative_to(copy): left[path] for path in left} == before


def test_leftovers_stay_confined_and_a_killed_keeper_leaves_no_litter(box, sva):
    job = run(sva, "rm .github/.gitignore; sleep 99 &")
    assert ".claude" in os.listdir()
    sva.cancel(job.id)
    until(lambda: not os.listdir())

    make_repository()
    before = snapshot(box.work)
    job = sva.start("echo ready; sleep 99", sandbox="workspace")
    printed(job, "ready")
    kill(keeper_of(job))
    assert sva.wait(job.id).state == "lost"
    assert snapshot(box.work) == before


def test_a_mount_that_was_led_astray_while_the_sandbox_started_is_noticed(box):
    make_repository("app")
    spec = {"workspace": str(box.work), "writable": [], "protected": [], "hidden": []}
    placeholders = Placeholders(str(box.root / "list"))
    table = MountTable(spec, str(box.home), placeholders, "")
    command = ["bwrap", *table.arguments(), "sh", "-c", "echo $$; exec cat"]
    command[command.index(f"{box.work}/app/.git/hooks")] = str(box.root)  # As a link would do.
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sandbox,
        pytest.raises(OSError, match="hooks' was replaced"),
    ):
        table.check(int(sandbox.stdout.readline()))
    placeholders.release()
