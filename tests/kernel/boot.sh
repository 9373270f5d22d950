#!/usr/bin/env bash
# Boots Debian 12's Linux 6.1 under QEMU, with this machine's files read-only and no network, and runs guest.sh there.
# Usage: boot.sh WORK_DIRECTORY
set -euo pipefail
tests=$(dirname "$(realpath "$0")")
mkdir -p "$1"
cd "$1"

for program in qemu-system-x86_64 busybox cpio depmod apt-get systemd-run udevadm setpriv script; do
    command -v "$program" > /dev/null || {
        echo "$program is missing; install qemu-system-x86 busybox-static cpio kmod systemd udev debian-archive-keyring" >&2
        exit 3
    }
done

if [ ! -e kernel/ready ]; then
    # apt gets its own sources and state, so that this works on Ubuntu too, and changes nothing.
    mkdir -p apt/partial
    keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    echo "deb [arch=amd64 signed-by=$keyring] http://deb.debian.org/debian bookworm main" > sources.list
    apt=(-o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$PWD/apt"
        -o "Dir::Cache=$PWD/apt" -o Dir::State::Status=/dev/null -o "APT::Sandbox::User=$(id -un)" --quiet=2)
    apt-get "${apt[@]}" update
    package=$(apt-cache "${apt[@]}" depends linux-image-amd64 | awk '/Depends/ {print $2}')
    apt-get "${apt[@]}" download "$package"
    dpkg --extract "$package"_*.deb kernel
    rm "$package"_*.deb
    depmod --basedir kernel "${package#linux-image-}"
    touch kernel/ready
fi

# The guest cannot write bytecode, and compiles very slowly without KVM.
python -m compileall -q "$tests/../../harness" "$(python -c 'import site; print(site.getsitepackages()[0])')" > /dev/null || true

guest=$(printf '%q ' bash "$tests/guest.sh" "$(command -v python)")
boot=$(printf '%q ' virtme-run --kimg kernel/boot/vmlinuz-* --mods=auto --disable-kvm --memory 2G --cpus 2 --script-sh "$guest")
SHELL=/bin/bash script --quiet --return --command "$boot" guest.log # virtme-run needs a terminal
grep --quiet '^All kernel scenarios passed' guest.log
