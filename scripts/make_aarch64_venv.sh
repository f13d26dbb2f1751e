#!/usr/bin/env bash
# Usage: make_aarch64_venv.sh DIR
# Makes DIR/venv, a virtual environment whose Python is Debian's arm64 build under qemu-user.
set -euo pipefail

dir=$(realpath -m "$1")
root=$dir/root

# apt gets a state of its own, so the host's packages and architectures stay as they are.
mkdir -p "$dir/apt/lists/partial" "$dir/apt/archives/partial"
apt=(apt-get -qq -o Dir::State="$dir/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$dir/apt"
  -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=true)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6 libgomp1
for package in "$dir"/apt/archives/*.deb; do
  dpkg-deb --extract "$package" "$root"
done

rm -rf "$dir/venv"
qemu-aarch64 -L "$root" "$root/usr/bin/python3" -m venv --without-pip "$dir/venv"

# -0 makes this wrapper sys.executable, so subprocesses are emulated too, without binfmt_misc.
# Neoverse N1 runs torch's wheel and has no SVE or pointer authentication, which are slow to emulate.
rm "$dir"/venv/bin/python*
cat >"$dir/venv/bin/python" <<WRAPPER
#!/bin/sh
exec qemu-aarch64 -cpu neoverse-n1 -L "$root" -0 "\$0" "$root/usr/bin/python3" "\$@"
WRAPPER
chmod +x "$dir/venv/bin/python"
