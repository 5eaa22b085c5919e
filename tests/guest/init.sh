#!/bin/busybox sh
# The guest's first process. It lays a writable layer over the host's files, and starts systemd
# there with one unit, which runs the script that boot.sh left.
set -eu

/bin/busybox --install -s /bin
mkdir -p /host /layer /new /proc
mount -t proc proc /proc
depmod
modprobe -a virtio_pci virtio_blk 9pnet_virtio 9p overlay crc32c_generic ext4

mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs layer /layer
mkdir /layer/upper /layer/work
mount -t overlay -o lowerdir=/host,upperdir=/layer/upper,workdir=/layer/work root /new
mount -t devtmpfs dev /new/dev
# A real disk, for a page cache and for swap.
mount -t ext4 /new/dev/vda /new/var/tmp
chmod 1777 /new/var/tmp

cat > /new/etc/systemd/system/guest.service <<UNIT
[Unit]
DefaultDependencies=no
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
ExecStart=/bin/sh /var/tmp/command.sh
StandardOutput=tty
OOMPolicy=continue
UNIT
# The host may be a container, and systemd must not take the guest for one.
rm -f /new/.dockerenv /new/etc/fstab
exec switch_root /new /lib/systemd/systemd --unit=guest.service --show-status=no
