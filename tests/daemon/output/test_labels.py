"""Secrets that only the text around them gives away. No daemon is needed for these."""

import base64
import random
import string
import textwrap

import pytest

from supervisord_agent.daemon.output import excerpts, screen
from supervisord_agent.daemon.output.masking import NO_MASK, Mask
from supervisord_agent.daemon.output.read import BLOCK, Log, read_slice, read_tail
from supervisord_agent.daemon.output.search import Pattern
from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client.protocol import wire

from .test_masking import JOB, KEY

MASKED = "[masked $SECRET]"
TOKEN, HASH = KEY[:36], random.Random(2).randbytes(20).hex()
UUID = "7c9e6b79-74a5-40de-944b-e07fc1f90ae7"
LINES = textwrap.wrap(base64.b64encode(random.Random(3).randbytes(160)).decode(), 64)
RUNNING = Mask(expects_more=True)


def pem(lines=LINES, kind="PRIVATE KEY", before="", after="\n"):
    lines = [f"-----BEGIN {kind}-----", *lines, f"-----END {kind}-----"]
    return "".join(before.format(at) + line + after for at, line in enumerate(lines))


def leaks(shown):
    parts = (each[at : at + 6] for each in (TOKEN, *LINES) for at in range(len(each) - 5))
    return any(map(str(shown).__contains__, parts))


@pytest.fixture
def output(tmp_path):
    def write(text):
        (tmp_path / "jobs/j").mkdir(parents=True, exist_ok=True)
        (tmp_path / "jobs/j/output").write_text(text)
        return JobFolder(str(tmp_path), "j")

    return write


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("    oauth_token: %s\n", f"gho_{TOKEN}"),
        ("aws_secret_access_key = %s\n", "wJ4lrXUtnF/K7MD3NG+bPxRf1CYq8Zt0VmKe2Hs9"),
        ("//registry.npmjs.org/:_authToken=%s\n", UUID),
        ('{"auths": {"ghcr.io": {"auth": "%s"}}}', "b2N0bzpacTd4OUxtMnBRNHc="),
        ('{"SecretString": "{\\"password\\":\\"%s\\"}"}', "Zq7&wX(k9Lm2!"),
        ("{'clientSecret': '%s', 'id': 1}", f"a8Q~{TOKEN}"),
        ('[pypi]\ntoken = "%s"\n', f"pypi-{KEY}"),
        ("stripe_key: %s # live\n", f"sk_live_{TOKEN}"),
        ("    client-key-data: %s\n", KEY * 20),
        ("bot_token: %s\n", f"110201543:{TOKEN}"),
        ("<password>%s</password>", TOKEN),
        ("machine example.org login me password %s\n", TOKEN),
        ("./api/.env:3:PAY_KEY=%s\n", HASH),
        ("./.env.secret:APP_SECRET=%s\r\n", "k9(x2&v!q7z;m4#w8=p"),
        ('declare -x HEROKU_API_KEY="%s"\n', UUID),
        ("+ TOKEN=%s program\n", HASH),
        ("+ deploy --api-key %s --yes\n", HASH),
        ("> Authorization: Bearer %s\r\n", f"eyJhbGciOiJIUzI1NiJ9.{KEY}.{TOKEN}"),
        ("> authorization: Basic %s\r\n", "b2N0bzpacTd4OUxtMnBRNHc="),
        ("> X-Api-Key: %s\r\n", HASH),
        ("GET /v1?access_token=%s&page=2 HTTP/1.1", TOKEN),
        ("https://blob/a?sv=1&sig=%s", f"{TOKEN}%3D"),
        ("url: postgres://app:%s@db/app", "Zq7x9Lm2pQ"),
        ("origin\thttps://%s@github.com/a/b.git (push)", f"ghp_{TOKEN}"),
        ("PAY_\x1b[01;31m\x1b[KKEY\x1b[m\x1b[K=%s\n", TOKEN),
        ('\x1b[34;1m"token"\x1b[0m\x1b[1;39m: \x1b[0m\x1b[0;32m"%s"\x1b[0m', TOKEN),
    ],
    ids=lambda each: each[:20],
)
def test_a_random_value_after_a_name_that_says_secret_is_masked(text, secret):
    assert Mask().text(text % secret) == text % MASKED
    assert NO_MASK.text(text % secret) == text % secret


@pytest.mark.parametrize(
    "text",
    [
        "password = get_password_from_keyring()",
        "token = b64x2d9Fq7decode(raw)",
        "def sign(private_key: ed25519.Ed25519PrivateKey):",
        "secret_key = settings.K8S_OAUTH2_CLIENT_SECRET_V2",
        'e.API_KEY=t.x(1),b2=q7[k9],z4="token="+a.b3(c7,x9)+"&"',
        'TOKEN = "[a-zA-Z_][a-zA-Z0-9_-]*"',
        "token: ${{secrets.GH_T0K3N_V2x9}}",
        'API_KEY = "sk_test_1234567890abcdef"',
        'token = "ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"',
        'token = "a1b2c3d4e5f6g7h8"',
        'api_key: "abc123def456ghi789"',
        'password = "MyS3cretPassw0rd"',
        'token="test-token-for-user-1"',
        "aws_secret_access_key = wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
        "postgres://user:password123@localhost:5432/app",
        "![coverage](https://codecov.io/a/b/badge.svg?token=q7XzR3Ky9Z)",
        "--- PASS: TestH2cTLSv13_x509/p384 (0.01s)",
        "OLDPWD=/w/tmp.q7XzR3Ky9Z",
        '"auth": "auth-3f9a7b2c.Xq7Lm2.js"',
        f"checksum/secret: {HASH}",
        "fastcgi_pass 127.0.0.1:9000;",
        "private_key: /etc/ssl/private/k8s-X9q2Lm7Zt4.pem",
        "arn:aws:secretsmanager:us-west-2:1:secret:Db2Prod-Ca8JGt7x",
        f'"integrity": "sha512-{KEY[:86]}=="',
        f'"js-tokens": "sha512-{KEY[:86]}=="',
        f"  FirebaseAuth: {HASH}",
        f"cache-key: Linux-pip-{TOKEN}",
        f"key: {TOKEN}",
        f"object_key: uploads/{UUID}.png",
        f'"ClientToken": "{UUID}", "api_key_id": "{UUID}"',
        f'"nextPageToken": "{TOKEN}"',
        f"publicKey: {TOKEN}, PublicKeyToken={HASH[:16]}",
        f"Revert the check of the token {HASH}",
        f"ENV GPG_KEY={HASH.upper()}",
        f"password_hash: {HASH}",
        f'password: "$2b$10${TOKEN}"',
        pem(kind="CERTIFICATE"),
        pem(["MIIEvQIBADANBg..."]),
        f'pem = "-----BEGIN PRIVATE KEY-----\\n" + body + "\\n-----END PRIVATE KEY-----" # {HASH}',
    ],
    ids=lambda each: each[:30],
)
def test_code_dummies_hashes_and_ids_are_shown(text):
    assert Mask().text(text) == text


@pytest.mark.parametrize("alphabet", ["0123456789abcdef", string.ascii_letters + string.digits])
def test_hardly_any_random_value_passes_for_words(alphabet):
    draw = random.Random(4).choices
    text = "".join(f"token: {''.join(draw(alphabet, k=32))}\n" for _ in range(1000))
    assert Mask().text(text).count(MASKED) >= 995


@pytest.mark.parametrize(
    "form",
    [
        {"kind": "OPENSSH PRIVATE KEY"},
        {"after": "\\n"},
        {"after": "\r\n"},
        {"before": "{:6}\t"},
        {"before": "+"},
        {"before": "keys/a.pem-{}-"},
        {"before": '  "', "after": '\\n" +\n'},
    ],
    ids=str,
)
def test_each_line_of_a_private_key_is_masked(form):
    assert Mask().text(pem(**form) + HASH) == pem([MASKED] * len(LINES), **form) + HASH


def test_the_start_of_a_private_key_is_masked_and_what_follows_is_not():
    start = "-----BEGIN RSA PRIVATE KEY-----\n%s\ndone\n"
    assert Mask().text(start % LINES[0]) == start % MASKED


SAMPLE = (
    f'one PAY_KEY={TOKEN}\n"token": "{TOKEN}", Authorization: Bearer {TOKEN}\n'
    f"https://me:{TOKEN}@host https://{TOKEN}@host\n{pem()}two\n"
)


def test_no_slice_of_the_output_has_a_part_of_one(output):
    folder = output(SAMPLE)
    for cut in range(len(SAMPLE)):
        first, second = (read_slice(folder, "output", *at, Mask()) for at in ((0, cut), (cut, 999)))
        assert (len(first.data), len(second.data)) == (cut, len(SAMPLE) - cut)
        assert not leaks(Mask().clean(first.data) + Mask().clean(second.data))


def test_a_stream_is_the_same_wherever_the_job_pauses():
    for cut in range(len(data := SAMPLE.encode())):
        first, stop = RUNNING.stream(data[:cut], cut)
        second, _ = Mask().stream(data, len(data), stop)
        assert (cut, (first + second).decode()) == (cut, Mask().text(SAMPLE))


def test_a_stream_is_the_same_whatever_the_size_of_its_pieces(output):
    log = Log(output(SAMPLE), Mask())
    for size in (1, 7, 50):
        streamed, offset = b"", 0
        while offset < log.size:
            _, piece, offset = log.streamed(offset, size)
            streamed += piece
        assert streamed.decode() == Mask().text(SAMPLE)


@pytest.mark.parametrize("text", ["Password: ", "tests/test_token.py ....", "Building"])
def test_a_stream_does_not_hold_back_a_prompt_or_progress(output, text):
    assert Log(output(text), RUNNING).streamed(0, 999) == (0, text.encode(), len(text))


async def test_no_way_of_reading_parts_one_from_its_label(output):
    text = f"error: token={TOKEN} " * 20 + f"\n{pem()}"
    folder, mask = output(text * (BLOCK // len(text) + 50)), Mask()
    pattern = await Pattern.compile("pattern", f"{TOKEN[9:20]}|{LINES[2][:4]}")
    found, _ = await pattern.find(folder, 20, 20, mask)
    for shown in (
        read_tail(folder, mask),
        excerpts.make(folder, JOB, wire.GetExcerpt("j", offset=20, limit=500), mask),
        excerpts.page(folder, JOB, wire.GetLines("j", offset=20), mask),
        excerpts.page(folder, JOB, wire.GetLines("j", tail=3), mask),
        excerpts.around(folder, 20, found, wire.GetLines("j", context=2), mask),
        screen.read_screen(folder, mask),
    ):
        assert (MASKED in str(shown), leaks(shown)) == (True, False)
