#!/usr/bin/env bash
# Prints the directory that has the lab's containerd 2 and runc. The first call fetches them, since Debian 12 has
# neither: containerd from Debian's forky, whose build runs on 12, and runc from conda-forge.
set -euo pipefail
cache=${XDG_CACHE_HOME:-$HOME/.cache}/bulkhead-tests
runtime=$cache/containerd-2-runc-1.4
mkdir -p "$cache"
exec 9>"$runtime.lock"
flock 9
if [ ! -x "$runtime/bin/containerd" ]; then
  command -v micromamba >/dev/null || { echo "the lab gets runc from conda-forge: install micromamba" >&2; exit 1; }
  rm -rf "$runtime"
  micromamba create --yes --quiet --prefix "$runtime" --override-channels --channel conda-forge runc=1.4 >&2
  "$(dirname "$0")/../../support/unpack-deb.sh" forky containerd "$runtime/debian" >&2
  ln -sr "$runtime"/debian/usr/bin/{ctr,containerd-shim-runc-v2,containerd} "$runtime/bin"
fi
echo "$runtime/bin"
