#!/bin/sh
# build.sh FOLDER: puts Debian's kernel there, and an initrd that can mount this host's files.
set -eu

MODULES='9p 9pnet 9pnet_virtio crc16 crc32c_generic ext4 fscache jbd2 mbcache netfs overlay virtio*'
here=$(dirname "$(realpath "$0")")
mkdir -p "$1"
cd "$1"

if [ ! -d kernel ]; then
    package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2; exit }')
    apt-get download -qq "${package:?is unknown; run apt-get update}"
    dpkg -x "$package"_*.deb unpacked
    rm "$package"_*.deb
    mv unpacked kernel
fi
cp kernel/boot/vmlinuz-* vmlinuz

rm -rf tree
modules=tree/lib/modules/$(basename kernel/boot/vmlinuz-* | cut -d- -f2-)
mkdir -p tree/bin "$modules"
set -f
for name in $MODULES; do
    find kernel -name "$name.ko*" -exec cp -t "$modules" {} +
done
cp /bin/busybox tree/bin/
cp "$here/init.sh" tree/init
(cd tree && find . | cpio --quiet -o -H newc) > initrd.new
mv initrd.new initrd
