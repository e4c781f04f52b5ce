"""What counts as a secret, and masking it before output is cut. No daemon is needed for these."""

import random
import string
import subprocess

import pytest

from supervisord_agent import secret_values
from supervisord_agent.daemon.output import excerpts, labels, screen
from supervisord_agent.daemon.output.masking import Mask
from supervisord_agent.daemon.output.read import BLOCK, read_slice, read_tail
from supervisord_agent.daemon.output.search import Pattern
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client import Invalid, Job
from supervisord_agent_client.protocol import wire
from supervisord_agent_client.protocol.conversation import refuse_masks

KEY = "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=220))
MASKED = "[masked $API_KEY]"
JOB = Job(id="j", key="k", owner="o", command="c", cwd="/", state="failed", created_at="", dir="")


def mask_of(**variables):
    return Mask(tuple(secret_values.digests_of(variables.items())))


MASK = mask_of(API_KEY=KEY)


def leaks(shown):
    return any(KEY[at : at + 6] in str(shown) for at in range(len(KEY) - 5))


@pytest.fixture
def output(tmp_path):
    def write(text):
        (tmp_path / "jobs/j").mkdir(parents=True, exist_ok=True)
        (tmp_path / "jobs/j/output").write_text(text)
        (tmp_path / "jobs/j/secrets").write_text("\n".join(MASK.digests))
        return JobFolder(str(tmp_path), "j")

    return write


@pytest.mark.parametrize(
    ("name", "before", "secret", "after"),
    [
        ("PGPASSWORD", "", "c0rrect horse", ""),
        ("DB_PASSWORD", "", "correct-horse-battery", ""),
        ("MYSQL_PWD", "", "hunter2-hunter2", ""),
        ("STRIPE_SECRET_KEY_LIVE", "", "sk_live_4eC39HqLyjWD", ""),
        ("GITHUB_TOKEN_CI", "", "ghp_4f9A7c1d2e3", ""),
        ("PAY_KEY", "", "pay-secret-value", ""),
        ("GITLAB_PAT", "", "glpat-xY12zAb34Cd", ""),
        ("npm_config__authToken", "", "npm_4f9A7c1d2e3", ""),
        ("AWS_SECRET_ACCESS_KEY", "", "/JalrXUtnFEMI/K7MDENG/bPxRfiCY", ""),
        ("AWS_SECRET_ACCESS_KEY", "", "/jalrXUtnFEMIK7MDENGbPxRfiCY", ""),
        ("DATABASE_URL", "postgres://app:", "S3cr3t-99", "@localhost/app"),
        ("CACHE", "jdbc:redis://:", "p@ss%2Fw0rd", "@localhost"),
        ("REMOTE", "https://", "ghp_4f9A7c1d2e3b8a7c6", "@github.com/a/b.git"),
        ("JDBC", "jdbc:mysql://db/app?user=application&password=", "S3cr3t-99", "&ssl=true"),
        ("ODBC", "Server=db;UID=application;PWD=", "S3cr3t-99", ";"),
        ("AZURE", "AccountName=storage1;AccountKey=", "Zm9vYmFy+K7MDENG==", ";Suffix=core"),
        ("JAVA_OPTS", "-Xmx1g -Djavax.net.ssl.keyStorePassword=", "Ch4nge-it!", " -ea"),
    ],
)
def test_a_secret_is_masked_and_the_text_around_it_is_not(name, before, secret, after):
    value = before + secret + after
    assert mask_of(**{name: value}).text(value) == f"{before}[masked ${name}]{after}"


@pytest.mark.parametrize(
    "setting",
    [
        "SORT_KEY=created_at",
        "CACHE_KEY=build-linux-x64",
        "CACHE_KEY=deps-9f8a7c1d2e3b8a7c6",
        "PRIMARY_KEY=customerId",
        "S3_KEY=reports/2024/summary.csv",
        "POSTGRES_PASSWORD=postgres",
        "SSH_KEY=/home/me/.ssh/id_ed25519",
        "GOOGLE_APPLICATION_CREDENTIALS=./config/Service-Account.json",
        "PWD=/Projects/App2",
        "SSH_AUTH_SOCK=/tmp/ssh-XXXXb1R2/agent.123",
        "TOKEN_URL=https://login.example.com/oauth2/token",
        "TOKENIZERS_PARALLELISM=Something-long",
        "GITHUB_TOKEN=1",
        "REMOTE=ssh://deployment-robot-2@example.com/app",
    ],
)
def test_an_ordinary_value_is_no_secret(setting):
    assert secret_values.secrets_in(*setting.split("=")) == set()


@pytest.mark.parametrize("command", ["export -p", "set", 'printf %q "$PW"', 'set -x; : "$PW"'])
def test_a_password_is_masked_however_bash_quotes_it(command):
    variables = {"PW": "Zq7$wX'k\"9 \\Lm`4"}
    printed = subprocess.run(
        ["bash", "--norc", "-c", command],
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout
    shown = mask_of(**variables).text(printed)
    assert ("[masked $PW]" in shown, "Zq7" in shown, "Lm" in shown) == (True, False, False)


def test_secrets_that_overlap_leave_no_part_of_either():
    mask = mask_of(A_TOKEN=KEY[:30], B_TOKEN=KEY[20:50], C_TOKEN=KEY[:12])
    assert mask.text(f"<{KEY[:50]}>") == "<[masked $A_TOKEN][masked $B_TOKEN]>"


def test_a_secret_in_a_command_is_found_but_code_is_left_alone():
    command = f"curl -H 'Authorization: Bearer {KEY}' && echo 'f(token=self.next_token_value)'"
    mask = Mask(tuple(labels.digests_in(command.encode())))
    assert mask.text(command) == command.replace(KEY, "[masked $TOKEN]")


def test_a_secret_in_an_option_or_a_header_is_found():
    key = "4f9A7c1d2e3b8a7c6"
    for command, expected in {
        f"curl -H 'X-Api-Key: {key}'": "curl -H 'X-Api-Key: [masked $X_API_KEY]'",
        f"deploy --yes --token {key};": "deploy --yes --token [masked $TOKEN];",
        f"sva run --key {key}": f"sva run --key {key}",
        "fetch --secret shop-database-2024": "fetch --secret shop-database-2024",
    }.items():
        assert Mask(tuple(labels.digests_in(command.encode()))).text(command) == expected


def test_no_slice_of_the_output_has_a_part_of_a_secret(output):
    folder = output(text := f"one {KEY} two")
    for cut in range(len(text)):
        first, second = (read_slice(folder, "output", *at, MASK) for at in ((0, cut), (cut, 999)))
        assert (len(first.data), len(second.data)) == (cut, len(text) - cut)
        shown = MASK.clean(first.data) + MASK.clean(second.data)
        assert shown in (f"one {MASKED} two", f"one {MASKED}{MASKED} two")


def test_a_secret_that_is_half_printed_is_masked_while_the_job_runs(output):
    running = Mask(MASK.digests, expects_more=True)
    assert read_tail(output(f"key={KEY[:40]}"), running).text == f"key={MASKED}"
    assert read_tail(output("Downloading........"), running).text == "Downloading........"


def test_a_secret_that_colours_break_up_is_masked(output):
    assert read_tail(output(f"\x1b[31m{KEY[:4]}\x1b[m{KEY[4:]}\n"), MASK).text == f"{MASKED}\n"


@pytest.mark.parametrize("mask", [MASK, Mask(expects_more=True)], ids=["known", "just gained"])
@pytest.mark.parametrize(
    "line", [f"error: {KEY} " * 50 + "\n", f"{KEY}-" * 50], ids=["many", "one"]
)
async def test_no_way_of_reading_cuts_a_secret(output, line, mask):
    folder = output(line * (2 * BLOCK // len(line) + 50))
    pattern = await Pattern.compile("pattern", KEY[100:110])
    found, _ = await pattern.find(folder, 50, 20, mask)
    for shown in (
        read_tail(folder, mask),
        excerpts.make(folder, JOB, wire.GetExcerpt("j", offset=50, limit=500), mask),
        excerpts.page(folder, JOB, wire.GetLines("j", offset=50), mask),
        excerpts.page(folder, JOB, wire.GetLines("j", tail=3), mask),
        excerpts.around(folder, 50, found, wire.GetLines("j", context=2), mask),
        screen.read_screen(folder, mask),
        screen.read_prompt(JOB, folder, None, mask),
    ):
        assert (MASKED in str(shown), leaks(shown)) == (True, False)


def test_a_secret_that_a_program_wraps_on_its_screen_is_masked(output):
    folder = output(f"\x1b[1;1Htop\x1b[2;101H{KEY[:20]}\x1b[3;1H{KEY[20:140]}\x1b[4;1H{KEY[140:]}")
    assert screen.read_screen(folder, MASK).text == f"top\n{' ' * 100}{MASKED}\n"


def test_a_mask_is_refused_also_as_a_heredoc_or_a_pattern_would_escape_it():
    refuse_masks("echo [masked] $PW")
    for command in ("PW=[masked $PW]", r"PW=[masked \$PW]", r"\[masked\ \$PW\]", r"[masked \\$PW]"):
        with pytest.raises(Invalid, match="real value"):
            refuse_masks(command)
