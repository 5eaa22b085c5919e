# Tests that need a kernel of their own. GUEST_TESTS holds pytest's arguments.
GUEST := build/guest
GUEST_TESTS ?= tests/guest/check_*.py

.PHONY: test-cgroups guest-packages

test-cgroups: compiled $(GUEST)/initrd ## Test confinement in a QEMU guest with Debian's kernel
	tests/guest/boot.sh $(GUEST) $(BIN)/pytest --color=no --tb=short -p no:cacheprovider $(GUEST_TESTS)

guest-packages:
	@deploy/install-packages.sh busybox-static cpio e2fsprogs mount procps qemu-system-x86 systemd

$(GUEST)/initrd: tests/guest/build.sh tests/guest/init.sh | guest-packages
	tests/guest/build.sh $(GUEST)
