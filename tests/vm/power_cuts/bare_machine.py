"""A QEMU machine that boots in seconds: no initrd, no systemd, only `guest/load.sh`."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager

_VIRTIOFSD = "/usr/lib/qemu/virtiofsd"
_INIT = "mount -t devtmpfs dev /dev; mkdir -p /payload; mount -r /dev/nvme0n2 /payload"


@contextmanager
def _running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def boot(base, scratch, *arguments):
    """Yields QEMU's process. Leaving sends it SIGKILL, which to the guest is a power cut."""
    script = f"{_INIT}; exec sh -e /payload/load.sh {' '.join(map(str, arguments))}"
    kernel_line = "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 mitigations=off"
    address = scratch / "record.sock"
    address.unlink(missing_ok=True)
    with ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(address))
        listener.listen()
        share = [_VIRTIOFSD, f"--fd={listener.fileno()}", "-o", f"source={scratch / 'record'}"]
        share += ["-o", "cache=none,sandbox=chroot"]
        log = stack.enter_context((scratch / "virtiofsd.log").open("w"))
        stack.enter_context(_running(share, pass_fds=[listener.fileno()], stderr=log))
        qemu = [
            *("qemu-system-x86_64", "-nodefaults", "-no-reboot", "-nic", "none"),
            *("-display", "none", "-serial", f"file:{scratch / 'console.log'}"),
            *("-object", "memory-backend-memfd,id=ram,size=1G,share=on"),
            *("-machine", "memory-backend=ram", "-kernel", base / "vmlinuz"),
            *("-append", f'{kernel_line} init=/bin/sh -- -c "{script}"'),
            # NVMe, because it is the one disk driver that this kernel has built in.
            *("-device", "nvme,serial=disks"),
            *("-drive", f"file={scratch / 'root.img'},format=raw,if=none,id=root"),
            *("-drive", f"file={scratch / 'payload.img'},format=raw,if=none,id=payload"),
            *("-device", "nvme-ns,drive=root", "-device", "nvme-ns,drive=payload"),
            *("-chardev", f"socket,id=record,path={address}"),
            *("-device", "vhost-user-fs-pci,chardev=record,tag=record"),
        ]
        yield stack.enter_context(_running(qemu, stdin=subprocess.DEVNULL))
