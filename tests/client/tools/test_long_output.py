"""What a model is shown of output that is too long, and how it reads the rest."""

import os
import re
from xml.etree import ElementTree

import pytest

from supervisord_agent_client import AsyncClient
from tests.client.tools.conftest import Agent
from tests.harness import printed

NOISE = "seq -f 'cc -Werror -c src/error_%g.c: 0 errors'"
FAULT = "src/pay.c:7:3: error: 'total' undeclared"
# No two of these lines are alike, so none is left out as routine.
VARIED = "printf 'compiling module %s\\n' {a..z}{a..z}{a..c}"


def summary_of(notification):
    return ElementTree.fromstring(notification).findtext("summary")


async def test_make_with_one_error_amid_1800_lines_shows_it(agent, box):
    (box.work / "bad.c").write_text("int main(void) { return total; }\n")
    (box.work / "Makefile").write_text(
        f"all: before bad after\nbefore after:\n\t@{NOISE} 900\nbad:\n\tgcc -c bad.c\n"
    )
    result = await agent("shell", command="make -k")
    assert re.search(r"^90\d:bad\.c:1:25: error: .total. undeclared", result.text, re.MULTILINE)
    assert result.structured["tail"].startswith("cc -Werror -c src/error_1.c")
    assert "not remade because of errors" in result.text
    assert len(result.text) < 10_000


async def test_a_flood_of_template_errors_shows_the_first(agent, box):
    (box.work / "bad.cpp").write_text(
        "#include <ostream>\nstruct Order {};\n"
        "void show(std::ostream& out) { out << Order(); out << Order(); }\n"
    )
    result = await agent("shell", command="g++ -fsyntax-only bad.cpp")
    assert result.job.output_bytes > 22_000
    assert re.search(r"^2:bad\.cpp:3:36: error: no match for", result.text, re.MULTILINE)
    assert len(result.text) < 20_000


async def test_a_50000_line_build_shows_its_cause_and_how_to_read_each_gap(agent):
    command = f'{NOISE} 25000; echo "{FAULT}"; {NOISE} 25000; exit 2'
    result = await agent("shell", command=command)
    assert f"\n25001:{FAULT}\ncc " in result.text
    assert len(result.text) < 5_000
    gaps = re.findall(r"\[lines (\d+)-(\d+) left out: job_output line=\1\]", result.text)
    assert gaps[0][1] == "24997"
    assert len(gaps) == 2
    page = await agent("job_output", job_id=result.job.id, line=gaps[0][0], offset=0)
    assert page.structured["tail"].startswith(f"cc -Werror -c src/error_{gaps[0][0]}.c")


async def test_errors_are_shown_for_a_failed_stage_and_for_a_running_job(agent, gate):
    build = f'{NOISE} 900; echo "{FAULT}"; {NOISE} 900'
    piped = await agent("shell", command=f"({build}; exit 1) | cat")
    assert piped.job.ok
    job = await agent.client.start(f"{build}; echo waiting; {gate}")
    printed(job, "waiting")
    for result in (piped, await agent("job_wait", wait=0)):
        assert f"901:{FAULT}" in result.text
        assert len(result.text) < 5_000


async def test_errors_that_passing_tests_log_do_not_crowd_out_the_cause(agent):
    logged = r"printf 'ERROR no route to %s\n1\n2\n3\n' {a..z}{a..z}"
    command = f"{logged}; echo 'KeyError: invoice'; {NOISE} 900; exit 1"
    result = await agent("shell", command=command)
    assert "KeyError: invoice" in result.text
    assert len(result.text) < 10_000


@pytest.mark.parametrize(
    "cause",
    [
        "  1) test totals add up (Shop.CartTest)\n     left:  3\n     right: 4",
        "shop/cart.py:3:1: F401 'os' imported but unused",
        "run.sh: line 4:  4242 Segmentation fault      ./shop",
        "[error] Cart.scala:10:8: not found: value total\n[error]   total + 1",
        "==1==ERROR: AddressSanitizer: heap-use-after-free\n    #0 0x4f2 in total cart.c:9",
        "cart.c:7:3: Fehler: »total« nicht deklariert",
        "cart.c:7:3: エラー: 'total' が宣言されていません",
        "Der Saldo stimmt nicht\nThe step 'audit' exited with code 3",
    ],
)
async def test_a_cause_is_shown_near_the_end_and_far_from_it(agent, box, cause):
    (box.work / "cause").write_text(f"{cause}\n")
    warnings = "printf 'cart.c:1:1: Warnung: Variable %s wird nicht verwendet\\n' {a..z}{a..z}"
    for after in f"{VARIED} | tail -c 5000", f"{warnings}; {VARIED}":
        command = f"echo 'error: harmless'; {warnings}; cat cause; {after}; exit 1"
        result = await agent("shell", command=command)
        assert all(line in result.text for line in cause.splitlines())
        assert len(result.text) <= 20_000


async def test_a_cause_with_no_marker_is_shown_if_a_plain_tail_has_it(agent):
    cause = "echo 'Der Saldo stimmt nicht'"
    no_label = f"{VARIED}; {cause}; {VARIED} | tail -c 14000; echo 'make: *** [all] Fehler 1'"
    routine = f"echo 'error: harmless'; {VARIED}; {cause}; {NOISE} 900 | tail -c 19000"
    for command, most in (no_label, 20_000), (routine, 10_000):
        result = await agent("shell", command=f"{command}; exit 1")
        assert "Der Saldo stimmt nicht" in result.text
        assert len(result.text) <= most


async def test_a_log_of_nothing_but_errors_keeps_within_the_limit(agent):
    errors = "printf '%sError: no\\n\\n.\\n..\\n' {a..z}{a..z}{a..z}"
    result = await agent("shell", command=f"seq 1000000; {errors}; exit 1")
    assert "aaaError" in result.text
    assert len(result.text) <= 20_000


@pytest.mark.parametrize("pty", [False, True])
async def test_the_message_of_a_script_with_crlf_is_whole(agent, box, pty):
    (box.work / "s.sh").write_bytes(b"set -o pipefail\r\n\r\n")
    for command in "bash s.sh", f"{NOISE} 900; bash s.sh; {NOISE} 900; exit 1":
        text = (await agent("shell", command=command, pty=pty)).text
        assert "s.sh: line 1: set: pipefail␍: invalid option name" in text
        assert "s.sh: line 2: $'\\r': command not found" in text


async def test_output_that_fits_once_it_is_clean_is_whole(agent):
    fits = await agent(
        "shell", command="yes 'error: no' | head -n 1999 | cat -n | cut -c4-12; false"
    )
    assert len(fits.structured["tail"].splitlines()) == 1999
    bar = await agent("shell", command=r"echo first; seq -f 'got %g%%' 40000 | tr '\n' '\r'; echo")
    assert bar.text.splitlines()[1:] == ["first", "got 40000%"]


async def test_a_long_file_keeps_its_top_and_can_be_read_on(agent, box):
    source = [f"value_{number} = compute({number})" for number in range(1, 1150)]
    (box.work / "big.py").write_text("\n".join(source) + "\n")
    result = await agent("shell", command="cat big.py")
    lines = result.structured["tail"].partition("[lines")[0].splitlines()
    assert len(lines) > 200
    while following := re.search(r"job_output (?:with )?line=(\d+)", result.text):
        result = await agent("job_output", job_id=result.job.id, line=following[1])
        lines += result.structured["tail"].splitlines()
    assert lines == source

    commit = "git -c user.name=a -c user.email=a@example.com commit -qm 'The newest'"
    log = await agent("shell", command=f"git init -q; git add .; {commit}; git log -p")
    assert all(each in log.text for each in ("The newest", "+value_1 =", "job_output line="))


async def test_a_huge_line_is_shortened_before_any_line_is_left_out(agent, box):
    (box.work / "a.js").write_text("const NEEDLE = 1;\n")
    (box.work / "min.js").write_text("var NEEDLE;" + "f(x);" * 28_000 + "\n")
    result = await agent("shell", command="grep -n NEEDLE a.js min.js")
    assert result.structured["tail"].startswith("a.js:1:const NEEDLE = 1;\nmin.js:1:var NEEDLE;")
    assert len(result.text) < 3_000
    (offset,) = re.findall(r"offset=(\d+)", result.text)
    page = await agent("job_output", job_id=result.job.id, offset=offset)
    assert len(page.structured["tail"]) == 20_000


async def test_job_output_reads_by_line_by_tail_and_around_matches(agent):
    job = (await agent("shell", command="seq -f 'row %g' 90000")).job

    async def read(**arguments):
        result = await agent("job_output", job_id=job.id, **{"offset": 0} | arguments)
        return result.structured["tail"].splitlines(), result.text

    rows, text = await read(tail=2, line=0)
    assert rows == ["row 89999", "row 90000"]
    assert "lines 89999 to 90000." in text
    assert (await read(tail=80_000))[0][-1] == "row 90000"
    assert (await read(line=89_999))[0] == rows
    assert (await read(line=500, context=1))[0] == ["row 499", "row 500", "row 501"]
    assert "no line 90001" in (await read(line=90_001))[1]
    assert (await read(grep="^row (1|3|70000)$", context=1))[0] == [
        *("1:row 1", "2-row 2", "3:row 3", "4-row 4", "--"),
        *("69999-row 69999", "70000:row 70000", "70001-row 70001"),
    ]
    assert (await read(grep="0000$", line=80_001))[0] == ["90000:row 90000"]
    assert (await read(grep="0000$", tail=5))[0] == ["90000:row 90000"]

    found, offset = [], 0
    while offset is not None:
        rows, text = await read(grep="000$", context=30, offset=offset)
        assert len(text) < 20_500
        found += [row for row in rows if ":" in row]
        offset = (following := re.search(r"offset=(\d+)", text)) and following[1]
    assert found == [f"{number}:row {number}" for number in range(1000, 90_001, 1000)]


async def test_a_hole_is_named_and_lines_after_it_have_no_numbers(box):
    box.serve(max_output="256KiB")
    async with AsyncClient(autostart=False) as client:
        agent = Agent(client, shell_wait=40)
        command = f"echo 'error: early'; {NOISE} 30000; echo 'fatal: late'; {NOISE} 200; false"
        result = await agent("shell", command=command)
        assert "\n1:error: early\n" in result.text
        assert "\nfatal: late\n" in result.text
        assert "no longer on disk" in result.text
        assert "\0" not in result.text
        job_id = result.job.id
        assert (await agent("job_output", job_id=job_id, grep="late")).structured[
            "tail"
        ] == "fatal: late"
        assert "error_200.c" in (await agent("job_output", job_id=job_id, tail=1)).text
        assert "by offset" in (await agent("job_output", job_id=job_id, line=30_000)).text


async def test_the_search_of_10_gib_stops_early_and_says_so(agent, gate):
    job = await agent.client.start(f'echo "{FAULT}"; {gate}')
    printed(job, FAULT)
    output = os.open(f"{job.dir}/output", os.O_WRONLY)
    os.pwrite(output, b"\nfatal: near the end\n" + b"tidying up\nstill\n" * 500, 10 << 30)
    try:
        result = await agent("job_output", job_id=job.id)
    finally:
        os.ftruncate(output, 0)
        os.close(output)
    assert all(each in result.text for each in (FAULT, "fatal: near the end", "stopped early"))


async def test_a_notification_leads_with_the_cause_within_its_limit(agent, sva):
    tags = "seq -f '<<<&&&>>> %g' 3000"
    job = sva.wait(sva.start(f'{tags}; echo "{FAULT}"; {tags}; echo gave up; exit 1').id)
    notification = await agent.tools.notification(job)
    assert FAULT in "".join(summary_of(notification).splitlines()[:4])
    assert summary_of(notification).endswith("gave up")
    assert len(re.search("<summary>(.*)</summary>", notification, re.DOTALL)[1]) <= 2_000

    os.remove(f"{job.dir}/output")
    assert "gave up" in await agent.tools.notification(job)
    assert "no longer in" in await agent.tools.notification(sva.get(job.id))


async def test_cleaning_is_remarked_on_only_when_it_hid_content(agent):
    diff = r"printf 'a\n' > old; printf 'a\r\n' > new; git diff --no-index"
    for command, remark in [
        (f"{diff} old new", "CR LF"),
        (f"{diff} --color old new; seq 9000", "CR LF"),
        (r"printf 'row 1\rrow 2\rrow 3\r'", "lone CR"),
        (r"printf 'id,name\r1,ann\r2,bob\r'", None),
        (r"printf 'caf\351\n'", "not UTF-8"),
        (r"printf '\033[31mred\033[0m caf\303\251 \357\277\275\n'", None),
        (r"printf 'HTTP/1.1 200 OK\r\n-- \r\n'", None),
        (r"printf 'step 1\rstep 2\rstep 3\rdone\n 10%%\r100%%'", None),
    ]:
        message = (await agent("shell", command=command)).structured["message"]
        assert ("cat -v" in message) == bool(remark), command
        assert (remark or "") in message
    on_terminal = await agent("shell", command="echo b > new; diff -u old new", pty=True)
    assert "cat -v" not in on_terminal.text
