#!/usr/bin/env bash
# A real one-node Kubernetes cluster (etcd, API server, controller manager, scheduler, containerd,
# kubelet) inside private mount, network, PID and cgroup namespaces. It pulls no image.
#
#   lab.sh check          say what this machine lacks to run it
#   lab.sh check-all      the same, and to build the driver's image and install its chart
#   lab.sh up             start it
#   lab.sh exec CMD...    run CMD on the node, with kubectl and ctr set up
#   lab.sh down           stop it and remove all that it made
#   lab.sh hold           up, then down when standard input closes, however its writer ends
#
# $LAB is its directory; labs with different ones run side by side. Logs are in $LAB/log.
# $LAB_STATS_PERIOD is how often kubelet measures volumes: 5s here, 1m on a usual node.
# $LAB_TIMEOUT is how many seconds each step of the start may take: 120.
# $LAB_RUNTIME is the directory with containerd and runc. By default runtime.sh fetches current ones; /usr/bin gives
#   this machine's own.
# $LAB_DISK, such as 4G, gives the node a disk of that size, and kubelet its default thresholds for eviction and for
#   deleting images. Without it the node shares this machine's disk, however full, so those thresholds are off.
# Pods can use the image busybox:1.37, which here holds this machine's static busybox.
set -euo pipefail
LAB=${LAB:-${TMPDIR:-/tmp}/bulkhead-lab}
NODE=lab-node
NODE_IP=10.96.0.1 # also the `kubernetes` Service's address, so pods reach it without kube-proxy
export LAB PATH=$LAB/runtime:$PATH:/usr/sbin:/sbin
export KUBECONFIG=$LAB/admin.conf KUBECACHEDIR=$LAB/kube-cache CONTAINERD_ADDRESS=/run/containerd/containerd.sock
BUSYBOX=docker.io/library/busybox:1.37

lacks() {
  echo "the lab cluster needs $*" >&2
  exit 1
}

has_cgroup_v2() { [ -e /sys/fs/cgroup/cgroup.controllers ]; }

# Passes every controller of the cgroup that is mounted on to its children.
delegate() { sed 's/\</+/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control; }

# Takes further programs to look for.
check() {
  [ "$(uname -s)" = Linux ] || lacks "Linux: use a virtual machine with Debian 12"
  local program missing='' root=''
  [ "$(id -u)" = 0 ] || root="root, and "
  for program in kubelet kube-apiserver kube-controller-manager kube-scheduler kubectl \
    etcd busybox ip iptables openssl pgrep nsenter unshare /usr/lib/cni/bridge "$@"; do
    command -v "$program" >/dev/null || missing+=" $program"
  done
  [ -z "$missing" ] || lacks "${root}these programs:$missing"$'\n'"On Debian 12, .ci/install gets them with apt and micromamba."
  [ -z "$root" ] || lacks root
  ! ldd "$(command -v busybox)" >/dev/null 2>&1 || lacks "a static busybox (Debian's busybox-static)"
  unshare --mount --net --pid --uts --ipc --cgroup --fork true || lacks "the right to make namespaces"
  [ -w /sys/fs/cgroup/memory ] || [ -w /sys/fs/cgroup/cgroup.subtree_control ] || lacks "a writable /sys/fs/cgroup"
  [ -e /dev/loop-control ] || lacks "loop devices"
}

wait_for() {
  local began=$SECONDS
  while ((SECONDS - began < ${LAB_TIMEOUT:-120})); do
    "$@" >/dev/null 2>&1 && return
    # On an emulated processor, asking often would take most of the time that the cluster needs to start.
    if ((SECONDS - began < 10)); then sleep 0.25; else sleep $(((SECONDS - began) / 4)); fi
  done
  echo "gave up waiting for: $*" >&2
  tail -n 5 "$LAB"/log/* >&2
  return 1
}

# One new cgroup below the caller's own in each hierarchy, so that the caller's limits still hold.
make_cgroups() {
  # In v2 a cgroup that has processes cannot pass controllers on, so there it goes below the root.
  if has_cgroup_v2; then
    delegate || lacks "a root cgroup that can pass its controllers on"
    mkdir "/sys/fs/cgroup/lab-$$"
    echo "/sys/fs/cgroup/lab-$$" >"$LAB/cgroups"
    return
  fi
  while IFS=: read -r _ controllers path; do
    local root=/sys/fs/cgroup/${controllers#name=}
    [ -z "$controllers" ] && [ -d /sys/fs/cgroup/unified ] && root=/sys/fs/cgroup/unified
    local dir=$root${path%/}/lab-$$
    mkdir "$dir"
    if [ "$controllers" = cpuset ]; then
      for f in cpuset.cpus cpuset.mems; do cat "$dir/../$f" >"$dir/$f"; done
    fi
    echo "$dir"
  done </proc/self/cgroup >"$LAB/cgroups"
}

mount_cgroup_v2() {
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mkdir /sys/fs/cgroup/init
  # The first process is outside this PID namespace, so `up` moves it.
  echo $$ >/sys/fs/cgroup/init/cgroup.procs
  wait_for delegate
}

mount_cgroup_v1() {
  local hierarchies
  hierarchies=$(cut -d: -f2 /proc/self/cgroup)
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for h in $hierarchies; do
    mkdir "/sys/fs/cgroup/${h#name=}"
    [[ $h == name=* ]] && options=none,$h || options=$h
    mount -t cgroup -o "$options" cgroup "/sys/fs/cgroup/${h#name=}"
    # As under systemd, the node's own programs share one weight. Otherwise each would weigh as much as all pods.
    if [[ ,$h, == *,cpu,* ]]; then
      mkdir "/sys/fs/cgroup/$h/system.slice"
      echo $$ >"/sys/fs/cgroup/$h/system.slice/cgroup.procs"
    fi
  done
}

isolate() {
  hostname $NODE
  local mount_cgroups=mount_cgroup_v1
  if has_cgroup_v2; then mount_cgroups=mount_cgroup_v2; fi
  umount -R /sys/fs/cgroup
  mount -t sysfs sysfs /sys
  $mount_cgroups
  mount -t tmpfs tmpfs /run
  # A pod with `hostUsers: false` may mount proc only if the node has one with nothing mounted over its files.
  mkdir /run/proc "$LAB/var"
  mount -t proc proc /run/proc
  if [ -n "${LAB_DISK:-}" ]; then
    mkfs.ext4 -q -E assume_storage_prezeroed=1 "$LAB/disk" "$LAB_DISK"
    mount -o loop "$LAB/disk" "$LAB/var"
  fi
  # /var/lib and /var/log become the lab's own, so the usual kubelet paths work and leave no trace.
  for d in lib log; do mkdir -p "$LAB/var/$d"; mount --bind "$LAB/var/$d" "/var/$d"; done
  # Kubelet sets these machine-wide tunables at start: give it copies to write to.
  for s in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    [ -e "/proc/sys/$s" ] || continue
    cat "/proc/sys/$s" >"/run/${s//\//_}"
    mount --bind "/run/${s//\//_}" "/proc/sys/$s"
  done
  mount --make-rshared /
  ip link set lo up
  ip link add node0 type bridge
  ip addr add $NODE_IP/32 dev node0
  ip link set node0 up
}

write_config() {
  cd "$LAB"
  openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout tls.key -out tls.crt -subj /CN=lab \
    -addext "subjectAltName=IP:127.0.0.1,IP:$NODE_IP,DNS:$NODE" 2>/dev/null
  openssl genrsa -out sa.key 2048 2>/dev/null
  local admin node
  admin=$(openssl rand -hex 16) node=$(openssl rand -hex 16)
  printf '%s\n' "$admin,admin,1,system:masters" "$node,system:node:$NODE,2,system:nodes" >tokens.csv
  for who in admin node; do
    cat >$who.conf <<END
{"apiVersion": "v1", "kind": "Config", "current-context": "lab",
 "clusters": [{"name": "lab", "cluster": {"server": "https://127.0.0.1:443", "certificate-authority": "$LAB/tls.crt"}}],
 "users": [{"name": "$who", "user": {"token": "${!who}"}}],
 "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "$who"}}]}
END
  done
  mkdir -p cni
  cat >cni/10-lab.conflist <<END
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
 "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]}
END
  cat >containerd.toml <<END
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "$LAB/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$BUSYBOX"
restrict_oom_score_adj = true # a lower score needs CAP_SYS_RESOURCE
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$LAB/cni"
END
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
makeIPTablesUtilChains: false
volumeStatsAggPeriod: ${LAB_STATS_PERIOD:-5s}
tlsCertFile: $LAB/tls.crt
tlsPrivateKeyFile: $LAB/tls.key
authentication: {x509: {clientCAFile: $LAB/tls.crt}}
END
  [ -n "${LAB_DISK:-}" ] || cat >>kubelet.yaml <<END
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: 1%, imagefs.available: 1%}
END
}

import_busybox() {
  mkdir -p "$LAB/image/root"/{bin,tmp}
  cd "$LAB/image"
  cp "$(command -v busybox)" root/bin/
  for applet in $(root/bin/busybox --list); do [ -e "root/bin/$applet" ] || ln -s busybox "root/bin/$applet"; done
  tar -C root -cf layer.tar .
  cat >config.json <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)",
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM INT; sleep 2147483647 & wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -d' ' -f1)"]}}
END
  cat >manifest.json <<END
[{"Config": "config.json", "RepoTags": ["$BUSYBOX"], "Layers": ["layer.tar"]}]
END
  tar -cf - manifest.json config.json layer.tar | ctr -n k8s.io images import - >/dev/null
}

start() { "$@" >"$LAB/log/$1.log" 2>&1 & }

# Starts it again whenever it ends, as its service unit would do.
restarting() {
  while :; do
    "$@" >>"$LAB/log/$1.log" 2>&1 &
    echo $! >"$LAB/$1.pid"
    wait $! || sleep 1
  done
}

init() {
  isolate
  write_config
  start etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  restarting containerd --config containerd.toml &
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port 443 \
    --advertise-address $NODE_IP --service-cluster-ip-range 10.96.0.0/24 --allow-privileged \
    --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv --client-ca-file tls.crt \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file sa.key --service-account-signing-key-file sa.key \
    --kubelet-client-certificate tls.crt --kubelet-client-key tls.key --kubelet-preferred-address-types InternalIP \
    --feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true
  wait_for ctr version
  (import_busybox)
  wait_for kubectl get --raw /readyz
  kubectl create clusterrolebinding lab --clusterrole system:kubelet-api-admin --user lab >/dev/null
  start kube-controller-manager --kubeconfig admin.conf --leader-elect=false --secure-port 0 \
    --service-account-private-key-file sa.key --root-ca-file tls.crt --flex-volume-plugin-dir /run/flex
  start kube-scheduler --kubeconfig admin.conf --leader-elect=false --secure-port 0
  restarting kubelet --config kubelet.yaml --kubeconfig node.conf --node-ip $NODE_IP --volume-plugin-dir /run/flex
}

node_exec() {
  nsenter --target "$(pgrep -P "$(cat "$LAB/pid")")" --mount --net --pid --uts --ipc --cgroup --wdns="$PWD" "$@"
}

up() {
  local runtime
  runtime=${LAB_RUNTIME:-$("$(dirname "$0")/runtime.sh")}
  [ -x "$runtime/containerd" ] || lacks "containerd in $runtime"
  mkdir -p "$LAB/log"
  ln -s "$runtime" "$LAB/runtime"
  make_cgroups
  setsid bash -c 'echo $$ >"$LAB/pid"; while read -r d; do echo $$ >"$d/cgroup.procs"; done <"$LAB/cgroups"
    exec unshare --mount --net --pid --uts --ipc --cgroup --mount-proc --kill-child "$0" init' \
    "$(realpath "$0")" </dev/null >"$LAB/log/init.log" 2>&1 &
  disown
  if has_cgroup_v2; then wait_for cp "$LAB/pid" "$(cat "$LAB/cgroups")/init/cgroup.procs"; fi
  wait_for test -e "$LAB/kubelet.pid"
  wait_for node_exec kubectl wait --for=condition=Ready node/$NODE
  wait_for node_exec kubectl get serviceaccount default
  echo "node $NODE is ready"
}

down() {
  [ -e "$LAB/cgroups" ] || return 0
  local pid dir
  pid=$(cat "$LAB/pid")
  # The id may have passed to another process since.
  if grep -qsx "$pid" "$(head -1 "$LAB/cgroups")"/{,init/}cgroup.procs; then kill -KILL "$pid"; fi
  while read -r dir; do [ ! -d "$dir" ] || wait_for find "$dir" -depth -type d -delete; done <"$LAB/cgroups"
  rm -rf --one-file-system "$LAB"
}

case ${1:-} in
check | init | down) "$1" ;;
check-all) check helm buildah debootstrap mkfs.ext4 micromamba ;;
up | hold)
  check
  [ ! -e "$LAB" ] || lacks "a new directory, and $LAB exists: run 'lab.sh down' first"
  if [ "$1" = up ]; then up; else trap down EXIT; up; cat >/dev/null; fi
  ;;
exec) shift; node_exec "$@" ;;
*) sed -n '2,19s/^# \?//p' "$0"; exit 2 ;;
esac
