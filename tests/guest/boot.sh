#!/bin/bash
# boot.sh FOLDER COMMAND...: runs the command as root in a guest that build.sh made there, and
# passes on its exit status. The guest has no network, and cannot change this host's files.
set -euo pipefail

guest=$1
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

mkdir "$scratch/files"
echo "cd ${PWD@Q} && IN_TEST_GUEST=1 ${*@Q}; echo \$? > /dev/ttyS1" > "$scratch/files/command.sh"
/sbin/mkfs.ext4 -q -d "$scratch/files" "$scratch/disk" 4G > /dev/null

timeout --foreground 30m qemu-system-x86_64 -accel tcg -smp 2 -m 2G \
    -nodefaults -display none -no-reboot \
    -kernel "$guest/vmlinuz" -initrd "$guest/initrd" \
    -append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off' \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -drive "file=$scratch/disk,format=raw,if=virtio,cache=unsafe" \
    -serial stdio -serial "file:$scratch/status" < /dev/null

status=$(tr -d '\r' < "$scratch/status")
exit "${status:?the guest stopped before the command ended}"
