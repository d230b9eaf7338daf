#!/usr/bin/env bash
# unpack-deb.sh SUITE PACKAGE DIRECTORY: unpack a package of any Debian suite there, without installing it.
# A kernel's metapackage stands for its image. $DEBIAN_MIRROR replaces this machine's mirror.
set -euo pipefail
suite=$1 package=$2 directory=$(realpath -m "$3")
# shellcheck disable=SC2016
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
[ -n "$mirror" ] || { echo "found no Debian mirror: run 'apt-get update', or set DEBIAN_MIRROR" >&2; exit 1; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial "$directory"
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >sources.list
apt=(-qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$work/lists"
  -o "Dir::Cache=$work" -o Dir::State::Status=/dev/null -o Acquire::Languages=none -o APT::Sandbox::User=root)
apt-get "${apt[@]}" update
image=$(apt-cache "${apt[@]}" depends "$package" | awk '/Depends: linux-image-/ {print $2}')
apt-get "${apt[@]}" download "${image:-$package}"
dpkg-deb --extract ./*.deb "$directory"
