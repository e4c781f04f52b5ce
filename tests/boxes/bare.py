"""A box like a container, from an image that has sva in /opt/sva and no Python, sshd or NATS.

    with BareBox(folder) as box:
        box.sh("sva run -- 'echo hello'")

It needs root. `python -m tests.boxes.bare` fills the cache ahead of time.
"""

import fcntl
import hashlib
import os
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from supervisord_agent_client.home import xdg_folder
from tests.harness import until
from tests.needs import require
from tests.sandboxes import PID_NAMESPACE, usable

CLONE = Path(__file__).parents[2]
STEP = "image/install"
SVA = "/opt/sva/bin/sva"
WORK = "/work"
HOME = "/sva/home"
ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "SVA_HOME": HOME,
}

_CACHE = xdg_folder("XDG_CACHE_HOME", ".cache") / "bare"
_KEPT_BUILDS = 4
_SOURCE = ("image/*", "*.toml", "*.py", "supervisord_agent/**/*", "client/*_client/**/*")
_DEBIAN = (
    *("mmdebstrap", "--quiet", "--variant=essential", "--include=mount"),
    *(f"--dpkgopt=path-exclude=/usr/share/{each}/*" for each in ("doc", "info", "locale", "man")),
    "bookworm",
)
# The arguments are the root, the folder for /opt/sva, and the first process.
_BOOT = """
mount --bind "$1" "$1"
cd "$1"
mount --bind -o ro "$2" opt/sva
shift 2
mount -t proc proc proc
mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx /proc/self/fd dev
ln -s fd/0 dev/stdin; ln -s fd/1 dev/stdout; ln -s fd/2 dev/stderr
pivot_root . mnt
umount --lazy /mnt
exec "$@"
"""
# The arguments are the box's folder, and a command. Joining a frozen cgroup waits for the thaw.
_JOIN = """
if [ -e "$1/refusal" ]; then cat "$1/refusal" >&2; exit 1; fi
if [ -L "$1/cgroup" ]; then echo $$ > "$1/cgroup/cgroup.procs"; fi
shift
exec "$@"
"""


def _run(*command):
    subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, check=True)


def _install_sva(folder):
    """Run the documented step, with `folder` in place of this machine's /opt/sva."""
    mounts = ["--dev-bind", "/", "/", "--tmpfs", "/opt"]
    for each in set(Path("/opt").glob("*")) - {Path("/opt/sva")}:
        mounts += ["--bind", each, each]
    _run("bwrap", *mounts, "--bind", folder, "/opt/sva", CLONE / STEP)


def _cached(kind, recipe, build):
    """The folder that `build` fills. It is locked against clean-up until this process ends."""
    folder = _CACHE / kind / hashlib.sha256(recipe).hexdigest()[:12]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(_CACHE / f"{kind}.lock", "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                (built := Path(scratch, "built")).mkdir()
                built.chmod(0o755)
                build(built)
                built.rename(folder)
        folder.touch()
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)
        for old in sorted(folder.parent.iterdir(), key=os.path.getmtime)[:-_KEPT_BUILDS]:
            subprocess.run(["flock", "--nonblock", old, "rm", "-rf", old])
    return folder


@cache
def image():
    """The root file system, and the folder for its /opt/sva. Neither may be changed."""
    require(os.geteuid() == 0, "root")
    usable(PID_NAMESPACE)
    for program in ("bwrap", "micromamba", "mmdebstrap"):
        require(shutil.which(program), program)
    files = sorted(path for pattern in _SOURCE for path in CLONE.glob(pattern))
    source = b"\0".join(
        bytes(path.relative_to(CLONE)) + b"\0" + path.read_bytes()
        for path in files
        if path.is_file() and path.suffix != ".pyc"
    )
    with ThreadPoolExecutor() as meanwhile:
        sva = meanwhile.submit(_cached, "sva", source, _install_sva)
        root = _cached("root", repr(_DEBIAN).encode(), lambda folder: _run(*_DEBIAN, folder))
        return root, sva.result()


def unpack(root, user=0):
    """Copy the root file system to `root`, with the folders that `user` needs."""
    _run("cp", "--archive", "--reflink=auto", image()[0], root)
    (root / "opt/sva").mkdir()
    (root / "usr/local/bin/sva").symlink_to(SVA)
    for path in (WORK, os.path.dirname(HOME)):
        (folder := root / path.lstrip("/")).mkdir()
        os.chown(folder, user, user)


def _new_cgroup():
    """One that can be frozen, or None. In version 1, a frozen exec could not even be killed."""
    for mount in psutil.disk_partitions(all=True):
        if mount.fstype == "cgroup2":
            with suppress(OSError):
                own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
                return Path(tempfile.mkdtemp(prefix="sva-box-", dir=Path(mount.mountpoint, own)))
    return None


class BareBox:
    """A running box with its own mounts and PIDs, which shares this machine's network.

    `folder` holds its files and its first process's `log`. A later box in the same folder is this
    one restarted. The first process is `sleep infinity`, which reaps no orphans, unless `daemon`
    is a list of arguments for `sva daemon`. `env` adds to the image's variables, which lack HOME.
    """

    def __init__(self, folder, *, daemon=None, env=None, user=0, use_cgroup=True):
        self.folder = Path(folder).absolute()
        self.root = self.folder / "root"
        self.log = self.folder / "log"
        self.environment = ENVIRONMENT | (env or {})
        self._as_the_image_says = [
            *("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"),
            *("env", "--ignore-environment", f"--chdir={WORK}"),
            *(f"{name}={value}" for name, value in self.environment.items()),
        ]
        self._joined = ["/usr/bin/env", "--ignore-environment", f"PATH={ENVIRONMENT['PATH']}"]
        self._joined += ["sh", "-ec", _JOIN, "exec", str(self.folder)]
        self._refusal = self.folder / "refusal"
        self._stopped = []
        self._namespace = self._process = self.pid_one = None

        self.folder.mkdir(parents=True, exist_ok=True)
        if not self.root.exists():
            unpack(self.root, user)
        self._refusal.unlink(missing_ok=True)
        self._cgroup = _new_cgroup() if use_cgroup else None
        try:
            if self._cgroup:
                (self.folder / "cgroup").symlink_to(self._cgroup)
            self._boot(daemon)
        except BaseException:
            self.stop()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def _boot(self, daemon):
        first = ["sleep", "infinity"] if daemon is None else [SVA, "daemon", *daemon]
        boot = ["sh", "-ec", _BOOT, "boot", self.root, image()[1], *self._as_the_image_says, *first]
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                [*self._joined, "unshare", "--mount", "--pid", "--fork", "--kill-child", *boot],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

        def has_booted():
            assert self._process.poll() is None, self.log.read_text()
            for child in psutil.Process(self._process.pid).children():
                with suppress(psutil.NoSuchProcess):
                    if child.name() == os.path.basename(first[0]):
                        return child
            return None

        self.pid_one = until(has_booted)
        self._namespace = os.readlink(f"/proc/{self.pid_one.pid}/ns/pid")

    @property
    def exec_argv(self):
        """Add a command to run it in the box, as after `docker exec -i box`.

        As with Docker, killing this process leaves the command running.
        """
        enter = ["nsenter", f"--target={self.pid_one.pid}", "--mount", "--pid"]
        return [*self._joined, *enter, *self._as_the_image_says]

    def run(self, *command, timeout=60, **options):
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        argv = [*self.exec_argv, *command]
        return subprocess.run(argv, capture_output=True, text=True, timeout=timeout, **options)

    def sh(self, command, timeout=60):
        """The stdout of a shell command. Raises `CalledProcessError` or `TimeoutExpired`."""
        done = self.run("sh", "-c", command, timeout=timeout)
        if done.returncode:
            error = subprocess.CalledProcessError(
                done.returncode, command, done.stdout, done.stderr
            )
            error.add_note(done.stderr)
            raise error
        return done.stdout

    def path(self, inside):
        """Where this machine has a file of the box. A relative path starts from WORK."""
        return self.root / Path(WORK, inside).relative_to("/")

    def processes(self):
        """Every process in the box, with this machine's PIDs."""
        found = set()
        for pid in psutil.pids():
            with suppress(OSError, psutil.NoSuchProcess):
                if os.readlink(f"/proc/{pid}/ns/pid") == self._namespace:
                    process = psutil.Process(pid)
                    if process not in found:  # A job's sandbox has a namespace of its own.
                        found |= {process, *process.children(recursive=True)}
        return found

    def freeze(self, *, refuse=False):
        """Stop every process. A new exec hangs until the thaw or, with `refuse`, fails at once.

        Without a cgroup this sends SIGSTOP, and a new exec always fails.
        """
        if refuse or not self._cgroup:
            self._refusal.write_text("The box is paused.\n")
        if self._cgroup:
            (self._cgroup / "cgroup.freeze").write_text("1")
            until(lambda: "frozen 1" in (self._cgroup / "cgroup.events").read_text())
        else:
            until(lambda: not [each for each in self.processes() if self._stop_if_running(each)])

    def _stop_if_running(self, process):
        with suppress(psutil.NoSuchProcess):
            if process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
                # nsenter stops itself when its child stops, so it will need a CONT too.
                is_exec = (parent := process.parent()) and parent.name() == "nsenter"
                self._stopped += [process, parent] if is_exec else [process]
                process.suspend()
                return True
        return False

    def thaw(self):
        if self._cgroup:
            (self._cgroup / "cgroup.freeze").write_text("0")
        while self._stopped:
            with suppress(psutil.NoSuchProcess):
                self._stopped.pop().resume()
        self._refusal.unlink(missing_ok=True)

    def stop(self):
        """Kill the box, which keeps its files. Its mounts end with its last process."""
        if self._process and self._process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                (self.pid_one or self._process).send_signal(signal.SIGKILL)
        self.thaw()
        self._refusal.write_text("The box is not running.\n")
        if self._process:
            until(self._has_ended)
        if self._cgroup:
            until(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text())
            self._cgroup.rmdir()
            (self.folder / "cgroup").unlink(missing_ok=True)
            self._cgroup = None

    def _has_ended(self):
        if self._process.poll() is not None:
            return True
        # If we are a subreaper, a killed exec has left us its command, and PID 1 waits for that.
        for process in self.processes():
            with suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)
        return False


if __name__ == "__main__":
    print(*image(), sep="\n")
