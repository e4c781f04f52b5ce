import shlex
import subprocess
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from supervisord_agent_client.tools.guard import refusal

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow],
)

WAITING = [
    "sleep 240",
    "sleep 240 && cat log",
    "sleep $((5*60))",
    "env sleep 60",
    "ssh -p 2222 box 'sleep 240'",
    "bash -c 'sleep 240'",
    "sleep 2.5",
    "sleep 1m",
    "sleep .1h",
    "sleep 2 1",
    "sleep 1e2",
    'sleep "30"',
    'sleep "$(( (1+2) * 60 / 2 ))"',
    "\\sleep 30",
    "/bin/sleep 30 >/dev/null 2>&1",
    "A=1 sleep \\\n 30 # wait",
    "echo é 😀; sleep 30",
    "server & sleep 5; curl localhost",
    "sleep 240 & wait",
    "sleep 240 && cat log 2>&1 | head -5",
    "sleep 240 && python <<EOF\nprint(1)\nEOF",
    "cat >f <<EOF\ntext\nEOF\nsleep 30",
    "for x in a b; do echo $x; done; sleep 30",
    "if [ ! -e done ]; then sleep 30; fi",
    "x=$(sleep 30; cat log)",
    "time sudo -u me env -i A=1 nice -n 5 sleep 30",
    "timeout 300 sleep 240",
    "eval sleep 30",
    "bash -euo pipefail -lc 'sleep 30'",
    'ssh -o BatchMode=yes "$HOST" -t "cd $DIR && sleep 30"',
    'ssh box "$FIRST\n $SECOND\nsleep 30"',
    "ssh a ssh b sleep 30",
]
ENDLESS = [
    "watch ls",
    "top",
    "tail -f log",
    "watch -n 5 -d git log -g",
    "top -b -d 1",
    "htop",
    "tail -n 50 -F a b",
    "tail -100f log",
    "tail log --follow=name",
    'sudo tail -fn0 "$LOG"',
    "tail -f log 2>&1 | grep --line-buffered ERROR | tee errors",
    "for f in *.log; do tail -f $f; done",
    "timeout 0 tail -f log",
    "journalctl -fu nginx",
    "dmesg -w",
    "ping localhost",
    "sleep infinity",
    "ssh box tail -f log",
    "sh -c 'cd logs && exec tail -f log'",
]
ALLOWED = [
    "until curl -sf localhost:3000; do sleep 2; done",
    "sleep 1 && curl localhost",
    "top -b -n1",
    "timeout 5 tail -f log",
    "npm run watch",
    'echo "sleep 240"',
    "cat <<EOF\nsleep 240\nEOF",
    "sleep 240; if then (",
    "sleep 240; echo 'unclosed",
    "",
    "sleep",
    "sleep 2",
    "sleep --help",
    "sleep $DELAY",
    "sleep 0.$RANDOM",
    "sleep $((300/200)) $((1/0)) $((x*60))",
    "timeout 1 sleep 240",
    "timeout $LIMIT tail -f log",
    "timeout -k 1 5 ssh box 'tail -f log'",
    "while sleep 30; do check && break; done",
    "for ((i=0; i<3; i++)); do ssh box 'sleep 30'; done",
    "time while ! check; do echo waiting; sleep 30; done",
    "coproc { echo; sleep 30; }",
    "pause() { sleep 30; }; until check; do pause; done",
    "watch() { echo mine; }; watch ls",
    "sleep 300 & echo ok",
    "(sleep 30; kill $pid) & make",
    "tail -f log & make; kill $!",
    "nohup sh -c 'sleep 30; make' >log 2>&1 &",
    "(echo request; sleep 5) | nc localhost 7",
    "tail -f log | grep -m1 ready",
    "tail -f log | grep ready 2>&1 | head -1",
    "cd logs && tail -f log 2>&1 | sed '/ready/q'",
    "tail -f log | tee >(grep -m1 ready)",
    "tail -f log | cat-until ready",
    "grep -q ready <(tail -f log)",
    "tail --pid=$pid -f /dev/null",
    "make | tail -f",
    "tail -n 5 -- -f",
    "top >out -bn1",
    "top $OPTIONS",
    "watch -g ls",
    "./watch ls",
    "command -v watch top",
    "ping -c3 localhost",
    "journalctl -u ssh -n 100",
    "docker logs -f build",
    "ssh -f -L 5432:localhost:5432 box sleep 30",
    "ssh box 'sleep 240 &'",
    "ssh sleep 240",
    "bash -n -c 'sleep 240'",
    "bash script.sh -c 'sleep 240'",
    "trap 'sleep 30' EXIT",
    "git commit -m 'sleep 240' # sleep 240",
]


@pytest.mark.parametrize("command", WAITING)
def test_waiting_by_sleep_is_refused(command):
    assert "call job_wait" in refusal(command)


@pytest.mark.parametrize("command", ENDLESS)
def test_what_never_ends_is_refused_unless_it_may(command):
    assert "never ends" in refusal(command)
    assert "service=true" in refusal(command)
    assert refusal(command, may_run_forever=True) is None


@pytest.mark.parametrize("command", ALLOWED)
def test_the_rest_is_allowed(command):
    assert refusal(command) is None


def test_a_sleep_may_hold_a_service_open_but_not_delay_it():
    assert refusal("pg_ctl start; sleep 1d", may_run_forever=True) is None
    assert refusal("sleep 240; cat log", may_run_forever=True)


def double_quote(text):
    return '"' + "".join("\\" * (character in '$`"\\') + character for character in text) + '"'


def nested(*forms):
    """Functions that put a script inside up to three of `forms`."""

    def nest(script, layers):
        for form, quote in layers:
            script = form.format(script=script, quoted=quote(script))
        return script

    layer = st.tuples(st.sampled_from(forms), st.sampled_from([shlex.quote, double_quote]))
    return st.lists(layer, max_size=3).map(lambda layers: lambda script: nest(script, layers))


running_it = nested(
    "bash -c {quoted}",
    "env A=1 sh -ec {quoted}",
    "ssh -p 22 box {quoted}",
    "eval {quoted}",
    "cd /tmp\n{script}\necho done",
    "( {script}\n)",
    "true && {{ {script}\n}} 2>&1 | tee log",
    "if true; then {script}\nfi",
)
not_waiting_for_it = st.sampled_from(
    [
        "echo {quoted}",
        "cat <<'END'\n{script}\nEND",
        "( {script}\n) &",
        "later() {{ {script}\n}}",
        "timeout 2 bash -c {quoted}",
    ]
)
offenders = st.sampled_from(WAITING + ENDLESS)


@seeded
@given(st.sampled_from(["sleep 240", "tail -f log", "top -b -n1", "sleep 1"]), running_it)
def test_nesting_changes_no_verdict(script, nest):
    assert refusal(nest(script)) == refusal(script)


@seeded
@given(offenders, not_waiting_for_it, running_it)
def test_what_is_not_waited_for_is_allowed(script, form, nest):
    assert refusal(nest(form.format(script=script, quoted=shlex.quote(script)))) is None


@seeded
@given(st.sampled_from(WAITING), running_it)
def test_any_sleep_is_allowed_in_a_loop(script, nest):
    assert refusal(f"until check; do {nest(script)}\ndone") is None


sums = st.recursive(
    st.integers(0, 99).map(str),
    lambda term: st.builds("({} {} {})".format, term, st.sampled_from("+-*/"), term),
    max_leaves=5,
)


@seeded
@given(sums)
def test_a_refused_calculation_is_the_one_that_bash_makes(expression):
    by_bash = subprocess.run(["bash", "-c", f"echo $(({expression}))"], capture_output=True)
    seconds = int(by_bash.stdout or 0)
    if message := refusal(f"sleep $(({expression}))"):
        assert seconds > 2
        assert f"wait {seconds:g} s" in message
    else:
        assert seconds <= 2 or "-" in expression


WORDS = "sleep 9 tail -f top ssh bash -c env timeout eval <<E E $(( )) $( ${ do done"
fragments = st.sampled_from([*WORDS.split(), *"{}()`'\"\\&|;>#\0é\udc80\U0010ffff", *" \n" * 8])


@settings(seeded, max_examples=300)
@given(st.lists(fragments, max_size=30).map("".join))
def test_any_text_gets_a_verdict(noise):
    verdict = refusal(f"sleep 1; {noise}")
    assert verdict is None or verdict.startswith("Refused")


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("a", ""),
        ("a ", ""),
        ("a;", ""),
        ("a|", ""),
        ("a&&", ""),
        ("env ", ""),
        ("eval ", ""),
        ("( ", " )"),
        ("$(", ")"),
        ('"$(', ')"'),
        ("$((1+", "))"),
        ("{ ", ""),
        ("cat <<E ", ""),
    ],
)
def test_huge_and_deep_commands_do_not_hold_up_the_caller(opening, closing):
    for times in (150, 3000, (1 << 20) // len(opening + closing)):
        before = time.thread_time()
        assert refusal(f"{opening * times} sleep 1 {closing * times}") is None
        assert time.thread_time() - before < 1
