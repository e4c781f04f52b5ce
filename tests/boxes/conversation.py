"""The steps that the campaign gives its runner. Each command leaves evidence in the box.

Step N's command appends `began N` and `ended N CODE` to `ledger`, and copies its output to
`printed/N`. Every output has random bytes, so only that very run can have printed it.
"""

RECORDED = """\
echo began {number} >> ledger
mkdir -p printed out
({body}; code=$?; echo $SRANDOM; exit $code) 2>&1 | tee printed/{number}
code=${{PIPESTATUS[0]}}
echo ended {number} $code >> ledger
exit $code"""
_MIX = {"quick": 60, "slow": 8, "failing": 12, "large": 6, "reading": 7, "writing": 7}
_COMMANDS_IN_A_TURN = 12


def conversation(count, random):
    """`count` commands. Every other turn ends with a task still running."""
    steps, kinds = [], [*_MIX, *random.choices(list(_MIX), _MIX.values(), k=count)]
    background, in_a_turn = None, min(_COMMANDS_IN_A_TURN, max(7, count // 3))

    def add(how, body):
        steps.append((how, RECORDED.format(number=len(steps), body=body)))

    def size():
        return random.choice([0, 100, 5_000, 256 << 10, random.randrange(1_500_000)])

    for index, kind in enumerate(kinds[:count], 1):
        turn, place = divmod(index, in_a_turn)
        match kind:
            case _ if place == 0 and turn % 2 and index < count:
                background = len(steps)
                add("start", f"until [ -e out/go{background} ]; do sleep 0.2; done; sleep 0.2")
            case _ if background is not None:
                add("run", f"touch out/go{background}")
                steps.append(("collect", background))
                background = None
            case "quick":
                add("run", "echo héllo")
            case "slow":
                add("run", f"echo early; sleep {random.uniform(0.1, 0.8):.2f}; echo late")
            case "failing":
                add("run", f"echo failed >&2; (exit {random.randint(1, 255)})")
            case "large":
                add("run", f"head -c {random.randint(100_000, 2_000_000)} /dev/urandom")
            case "reading":
                steps.append(("put", path := f"in/{len(steps)}", random.randbytes(size())))
                add("run", f"sha256sum {path}")
            case "writing":
                path = f"out/{len(steps)}"
                add("run", f"head -c {size()} /dev/urandom > {path}")
                steps.append(("get", path))
        if place == 0:
            steps.append("end of turn")
    return steps
