"""Reading what `pipelines.bash` wrote."""

import re
import signal
from contextlib import suppress

from supervisord_agent.files.job_folder import JobFolder
from supervisord_agent_client import FailedStage

_MOST = 10
# A stage gets SIGPIPE when the next one has read enough, as `head` does. That is no failure.
_HARMLESS = (0, 128 + signal.SIGPIPE)
_ARGUMENTS = r"""(?:'[^']*+'|"[^"]*+"|[<>]&|&>|\\\r?\n|[^|;&\n'"]){0,1000}+"""
_PIPE = r"\|(?!\|)&?\s*+"
_LINE = re.compile(r"^(=?)(\d{1,3}(?: \d{1,3}){1,15})\t(.*)", re.MULTILINE)


def read(folder: JobFolder, script: str) -> list[FailedStage]:
    with suppress(OSError):
        return parse(folder.read_start("pipelines"), script)
    return []


def parse(written: bytes, script: str) -> list[FailedStage]:
    stages: list[FailedStage] = []
    for line in _LINE.finditer(written.decode(errors="replace")):
        may_be_stale, statuses, programs = line.groups()
        *codes, _ = map(int, statuses.split())
        words = programs.split(" ")[-len(codes) - 1 :]
        failed = [(at, code) for at, code in enumerate(codes) if code not in _HARMLESS]
        # Bash gives no word for a stage in braces, so trust them only if the script agrees.
        pipeline = _PIPE.join(re.escape(word) + _ARGUMENTS for word in words) + f"(?!{_PIPE})"
        named = failed and all(words) and len(words) > len(codes) and re.search(pipeline, script)
        if may_be_stale and not named:  # These are still the codes of the pipeline before.
            continue
        for at, code in failed:
            program = words[at] if named and "=" not in words[at] else None
            stages.append(FailedStage(at + 1, code, program))
        if len(set(stages)) >= _MOST:
            break
    return list(dict.fromkeys(stages))
