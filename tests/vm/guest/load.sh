# The first process of a boot in the power-cut test. When it ends, so does QEMU.
export PATH=/usr/sbin:/usr/bin HOME=/root
mount -t proc proc /proc
mount -t sysfs sysfs /sys
modprobe -a virtio_pci virtiofs
mount -t virtiofs record /mnt
'/payload/100% $real venv/bin/python' -m tests.vm.power_cuts.load /mnt "$@" >> /mnt/log 2>&1
