"""A QEMU machine with no network, commanded over its second serial port."""

import json
import select
import subprocess

_TIMEOUT = 1800  # Emulated, on a host that may be busy.


class Machine:
    """Boots when entered. Leaving it kills QEMU, which to the guest is a power cut."""

    def __init__(self, base, root, payload, console):
        self._command = [
            *("qemu-system-x86_64", "-nodefaults", "-no-reboot", "-nic", "none"),
            *("-display", "none", "-m", "1G", "-smp", "1"),
            # The guest's clock counts instructions, so a busy host trips none of its time limits.
            *("-icount", "shift=1"),
            *("-kernel", base / "vmlinuz", "-initrd", base / "initrd.img"),
            *("-append", "root=/dev/vda rw console=ttyS0 panic=-1 mitigations=off"),
            *("-drive", f"file={root},format=raw,if=virtio"),
            *("-drive", f"file={payload},format=raw,if=virtio,readonly=on"),
            *("-serial", f"file:{console}", "-serial", "stdio"),
        ]

    def __enter__(self):
        self._qemu = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        try:
            self._answer()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        with self._qemu:
            self._qemu.kill()

    def run(self, script):
        """Run a shell script as root, and return its exit code and output."""
        self._qemu.stdin.write(json.dumps(script).encode() + b"\n")
        self._qemu.stdin.flush()
        return self._answer()

    def _answer(self):
        if not select.select([self._qemu.stdout], [], [], _TIMEOUT)[0]:
            raise TimeoutError(f"The machine said nothing for {_TIMEOUT} s.")
        if not (line := self._qemu.stdout.readline()):
            raise EOFError("The machine stopped.")
        return json.loads(line)
