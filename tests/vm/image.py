"""The machine's two disks: a cached Debian system, and a payload made from this checkout."""

import compileall
import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from supervisord_agent_client.home import xdg_folder

ENVIRONMENT = "100% $real venv"  # With characters that mean something in a unit file.

_HERE = Path(__file__).parent
_PACKAGES = (
    "systemd,systemd-sysv,udev,dbus-user-session,libpam-systemd,polkitd,procps,python3,"
    "linux-image-cloud-amd64"
)
_AGENT_UNIT = """\
[Unit]
After=multi-user.target
[Service]
ExecStart=/usr/bin/python3 /payload/agent.py
"""
_CUSTOMIZE = f"""\
echo '/dev/vdb /payload ext4 ro 0 0' > /etc/fstab
echo '{_AGENT_UNIT}' > /etc/systemd/system/agent.service
systemctl add-wants graphical.target agent.service
systemctl mask getty.target apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service
useradd --create-home --shell /bin/bash dev
useradd --create-home --shell /bin/bash ops
"""


def _run(*command):
    subprocess.run(list(map(str, command)), check=True)


def _make_disk(tree, disk, size):
    _run("mkfs.ext4", "-q", "-d", tree, disk, size)


def base():
    """A folder with `vmlinuz`, `initrd.img` and `root.img`. Building it needs root, once."""
    recipe = hashlib.sha256(f"{_PACKAGES}{_CUSTOMIZE}".encode()).hexdigest()[:12]
    folder = xdg_folder("XDG_CACHE_HOME", ".cache") / f"vm-{recipe}"
    if folder.exists():
        return folder
    print(f"Building the base image in {folder}", flush=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        tree, built = Path(scratch, "tree"), Path(scratch, "built")
        _run("mmdebstrap", "--quiet", "--variant=apt", f"--include={_PACKAGES}", "bookworm", tree)
        _run("chroot", tree, "sh", "-ec", _CUSTOMIZE)
        built.mkdir()
        for name in ("vmlinuz", "initrd.img"):
            shutil.copy(tree / name, built)
        _make_disk(tree, built / "root.img", "2G")
        built.rename(folder)
    return folder


def payload(scratch, edit=None):
    """A disk with the guest's scripts, and the wheel and the tests in a virtual environment.

    `edit` is a file of the wheel, a piece of its text, and what to put in that piece's place.
    """
    tree = scratch / "payload"
    environment = tree / ENVIRONMENT
    packages = environment / "lib/python3.11/site-packages"
    _run(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"),
        *("--python-version=3.11", "--only-binary=:all:", "--ignore-installed"),
        *("--no-compile", "--target", packages, _HERE.parent.parent),
    )
    shutil.copytree(_HERE.parent, packages / "tests", ignore=shutil.ignore_patterns("__pycache__"))
    if edit:
        file, old, new = edit
        text = (packages / file).read_text()
        assert old in text, f"{file} no longer has {old!r}"
        (packages / file).write_text(text.replace(old, new))
    compileall.compile_dir(packages, quiet=2)  # The guest is slow, and cannot write to this disk.
    (environment / "pyvenv.cfg").write_text("home = /usr/bin\n")
    (environment / "bin").mkdir()
    (environment / "bin/python").symlink_to("/usr/bin/python3")
    shutil.copytree(_HERE / "guest", tree, dirs_exist_ok=True)
    _make_disk(tree, scratch / "payload.img", "512M")
    return scratch / "payload.img"
