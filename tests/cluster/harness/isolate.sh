#!/usr/bin/env bash
# Sets up mounts in namespaces that the harness has just made. Not for use by hand.
#   isolate.sh run BUSYBOX STATE
#   isolate.sh node FOLDER CGROUP [SOURCE TARGET]... -- KUBELET_ARGUMENT...
set -euo pipefail

# The kubelet insists on these machine-wide values. It is shown private files, and the real ones are read-only.
KUBELET_SYSCTLS=(vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000)

# Without this, mount keeps a table in the real /run.
mount() { command mount --no-mtab "$@"; }

protect_sysctls() {
  mount --bind /proc/sys/net /proc/sys/net # these belong to the network namespace, and stay writable
  mount --rbind /proc/sys /proc/sys
  mount -o remount,bind,ro /proc/sys
}

# Mounted from inside the cgroup namespace, each hierarchy shows this run's cgroup as its root.
mount_cgroups() {
  local mounted controllers folder
  mounted=$(echo /sys/fs/cgroup/*/)
  local version=1
  [[ -e /sys/fs/cgroup/cgroup.controllers ]] && version=2
  umount --no-mtab -R /sys/fs/cgroup
  mount -t sysfs -o ro sysfs /sys
  if ((version == 2)); then
    mount -t cgroup2 none /sys/fs/cgroup
    mkdir /sys/fs/cgroup/tests
    for pid in 1 $$; do echo $pid >/sys/fs/cgroup/tests/cgroup.procs; done
    delegate /sys/fs/cgroup
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    folder=${controllers#name=}
    folder=/sys/fs/cgroup/${folder:-unified}
    [[ $mounted == *"$folder/"* ]] || continue
    mkdir "$folder"
    case $controllers in
      "") mount -t cgroup2 none "$folder" ;;
      name=*) mount -t cgroup -o "none,$controllers" none "$folder" ;;
      *) mount -t cgroup -o "$controllers" none "$folder" ;;
    esac
  done </proc/self/cgroup
}

delegate() {
  for controller in $(<"$1/cgroup.controllers"); do echo "+$controller" >"$1/cgroup.subtree_control"; done
}

make_node_cgroup() {
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    mkdir -p "/sys/fs/cgroup/$1"
    delegate "/sys/fs/cgroup/$1"
    return
  fi
  for hierarchy in /sys/fs/cgroup/*; do mkdir -p "$hierarchy/$1"; done
  for file in cpuset.cpus cpuset.mems; do cat /sys/fs/cgroup/cpuset/$file >"/sys/fs/cgroup/cpuset/$1/$file"; done
}

set_up_run() {
  local busybox=$1 state=$2
  mount --make-rprivate /
  mount -t proc proc /proc
  "$busybox" hostname localhost # a name that resolves without DNS
  "$busybox" ip link set lo up
  protect_sysctls
  mount_cgroups
  mount -t tmpfs -o mode=711 tmpfs "$state"
  mount -t tmpfs tmpfs /dev/shm
}

be_node() {
  local folder=$1 setting file
  make_node_cgroup "$2"
  shift 2
  # Bound first, since the checkout may lie in one of the folders that are covered next.
  while [[ $1 != -- ]]; do
    mkdir -p "$2"
    mount --bind -o ro "$1" "$2"
    shift 2
  done
  shift
  for private in /run /var/lib /var/log; do mount -t tmpfs tmpfs $private; done
  protect_sysctls
  for setting in "${KUBELET_SYSCTLS[@]}"; do
    file=/run/$(basename "${setting%=*}")
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /

  cd "$folder"
  export PATH=$folder/tools/bin:$PATH
  LD_LIBRARY_PATH=$(printf '%s:' "$folder"/tools/debian/{usr/,}lib/*-linux-gnu)/nonexistent \
    containerd --config containerd.toml &
  until [[ -S containerd.sock ]]; do
    kill -0 $!
    sleep 0.1
  done
  kubelet "$@" &
  wait -n
}

case ${1:-} in
  run) ((PPID == 1)) && set_up=set_up_run ;;
  node) (($$ == 1)) && set_up=be_node ;;
esac
"${set_up:?isolate.sh is only for the test harness to run}" "${@:2}"
