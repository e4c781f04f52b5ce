"""Result files: their names, sizes and hashes, and downloading them."""

import hashlib
import tempfile
import time

from supervisord_agent_client import OutputExpired

from ..evidence import Violation
from ..journal import note
from ..orders import Order


class Producer(Order, frozen=True):
    """It writes one file to `$SVA_ARTIFACTS` and, with `in_cwd`, one that a glob must find."""

    file_lines: int = 3
    in_cwd: bool = False

    @property
    def _cwd_file(self):
        return f"results/{self.title}/made.txt"

    @property
    def before_output(self):
        content = f'printf "%s\\n" "$title" $attempt {{1..{self.file_lines}}}'
        script = f'{content} > "$SVA_ARTIFACTS/report $attempt"\n'
        if self.in_cwd:
            script += f'mkdir -p "results/$title"; {content} > "{self._cwd_file}"'
        return script

    def files(self, attempt):
        """The content of each file, by its path."""
        lines = (self.title, attempt, *range(1, self.file_lines + 1))
        content = "".join(f"{line}\n" for line in lines).encode()
        paths = [f"report {attempt}", self._cwd_file] if self.in_cwd else [f"report {attempt}"]
        return dict.fromkeys(paths, content)

    def submit(self, sva, root, options):
        globs = [f"results/{self.title}/*.txt"] if self.in_cwd else []
        return super().submit(sva, root, options | {"cwd": root, "artifacts": globs})

    def attend(self, sva, root, journal, job):
        for path in (file["path"] for file in sva.wait(job.id).artifacts):
            with tempfile.TemporaryDirectory(dir=root) as folder:
                try:
                    digest = _digest(sva.download(job.id, path, folder).read_bytes())
                except OutputExpired:
                    digest = None
            note(journal, what="downloaded", key=self.key, file=path, sha256=digest, at=time.time())


def _digest(content):
    return hashlib.sha256(content).hexdigest()


def check(evidence):
    for case in evidence.cases.values():
        order, job = case.order, case.job
        lists_files = isinstance(order, Producer) and job.state != "lost"
        files = order.files(job.attempt) if lists_files else {}
        listed = sorted((file["path"], file["size"], file["sha256"]) for file in job.artifacts)
        if listed != sorted((path, len(data), _digest(data)) for path, data in files.items()):
            yield Violation("wrong result files", f"{listed} are listed for {case}")
        else:
            yield from _downloads(case, files)


def count(evidence):
    downloads = [e for case in evidence.cases_of(Producer) for e in case.noted("downloaded")]
    return {
        "result files": sum(len(job.artifacts) for job in evidence.jobs),
        "result files downloaded": sum(entry["sha256"] is not None for entry in downloads),
    }


def _downloads(case, files):
    for entry in case.noted("downloaded"):
        path = entry["file"]
        possible = {_digest(files[path])} if path in files else set()
        if entry["at"] > case.cleanable_from and not path.startswith("results/"):
            possible.add(None)
        if entry["sha256"] not in possible:
            yield Violation("wrong download", f"{entry} from {case}")
    for path in files:
        if path.startswith("results/") and not (case.root / path).exists():
            yield Violation("early clean-up", f"{path} is gone from the directory of {case}")
