#!/usr/bin/env bash
# Runs the checks in stock_kernel_checks.py in each scenario. boot.sh starts this as root in a disposable guest.
set -euo pipefail
[ -d /run/virtme ] || grep --quiet virtme /proc/cmdline || { echo "run this through boot.sh" >&2; exit 2; }
python=$1
tests=$(dirname "$(realpath "$0")")
cgroups=/sys/fs/cgroup
nobody=65534

mkdir -p /run/scratch
mount -t tmpfs -o mode=1777 scratch /run/scratch
cd /run/scratch
export HOME=/run/scratch TMPDIR=/run/scratch PYTHONDONTWRITEBYTECODE=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
echo 1 > /proc/sys/kernel/yama/ptrace_scope
uname --kernel-name --kernel-release

checks=("$python" -m pytest -p failstop.plugin.fixture -p no:cacheprovider --noconftest --config-file=/dev/null
    --rootdir=/run/scratch --quiet "$tests/stock_kernel_checks.py")
as_nobody=("$python" "$tests/../confine.py")

run_in_cgroup() {
    mkdir -p "$1"
    (echo "$BASHPID" > "$1/cgroup.procs" && exec "${@:2}")
}

echo "root, in the root cgroup"
"${checks[@]}" -k "not limits"

echo "root without CAP_SYS_PTRACE and CAP_SYS_ADMIN, in a cgroup with limits, as in a container"
echo "+cpu +memory" > $cgroups/cgroup.subtree_control
mkdir $cgroups/container
echo "100000 100000" > $cgroups/container/cpu.max
echo 1G > $cgroups/container/memory.max
run_in_cgroup $cgroups/container setpriv --bounding-set=-sys_ptrace,-sys_admin --inh-caps=-all \
    "${checks[@]}" -k "stacks or limits"

echo "an ordinary user, with FAILSTOP_CGROUP"
mkdir -p $cgroups/delegated/shell
chown --recursive $nobody $cgroups/delegated
FAILSTOP_CGROUP=$cgroups/delegated run_in_cgroup $cgroups/delegated/shell "${as_nobody[@]}" "${checks[@]}" -k "not limits"

echo "an ordinary user, under a systemd user manager"
export XDG_RUNTIME_DIR=/run/user/$nobody
mkdir -p /run/systemd/system $XDG_RUNTIME_DIR $cgroups/user
chown --recursive $nobody $XDG_RUNTIME_DIR $cgroups/user
run_in_cgroup $cgroups/user setpriv --reuid=$nobody --regid=$nobody --clear-groups /lib/systemd/systemd --user \
    --unit=basic.target &
timeout 300 sh -c "until [ -S $XDG_RUNTIME_DIR/systemd/private ]; do sleep 0.2; done"
# A login shell is moved by the system manager, which this guest lacks, so start inside the user manager's subtree.
run_in_cgroup $cgroups/user/init.scope "${as_nobody[@]}" "${checks[@]}" -k oom
unset XDG_RUNTIME_DIR

echo "root, under a systemd system manager"
mkdir -p /run/units
cat > /run/units/checks.service << UNIT
[Unit]
DefaultDependencies=no
SuccessAction=exit-force
FailureAction=exit-force
[Service]
Type=oneshot
Environment=HOME=$HOME TMPDIR=$TMPDIR PYTHONDONTWRITEBYTECODE=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
ExecStart=${checks[*]@Q} -k oom
ExecStartPost=touch /run/scratch/passed
StandardOutput=file:/run/scratch/system.log
UNIT
mkdir $cgroups/system
container=failstop SYSTEMD_UNIT_PATH=/run/units unshare --pid --fork --mount-proc sh -c \
    "echo 0 > $cgroups/system/cgroup.procs; umount $cgroups; exec unshare --cgroup /lib/systemd/systemd --unit=checks.service" \
    || true # the file `passed` tells the outcome
cat system.log
[ -e passed ]

echo "All kernel scenarios passed"
