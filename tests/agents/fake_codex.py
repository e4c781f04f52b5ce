"""The two commands of Codex that sva's `shell` uses. This sandbox confines nothing."""

import json
import os
import sys
from pathlib import Path

split = sys.argv.index("--")
options, words, matches = sys.argv[1:split], sys.argv[split + 1 :], []
if options[0] == "sandbox":
    os.execv(words[0], words)


def prefix_rule(pattern, **rule):
    choices = [[each] if isinstance(each, str) else each for each in pattern]
    if len(words) >= len(choices) and all(map(list.__contains__, choices, words)):
        matches.append({"matchedPrefix": words[: len(choices)], **rule})


for option in options:
    if option.startswith("--rules="):
        exec(Path(option.removeprefix("--rules=")).read_text())
verdict = {"matchedRules": [{"prefixRuleMatch": each} for each in matches]}
if decisions := [each["decision"] for each in matches]:
    verdict["decision"] = max(decisions, key=["allow", "prompt", "forbidden"].index)
print(json.dumps(verdict))
