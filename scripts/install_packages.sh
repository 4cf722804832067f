#!/usr/bin/env bash
# Installs those of the Debian packages in the list files that are missing.
# On a system other than Debian 12 it installs nothing, and CMake reports what it cannot find.
set -euo pipefail

is_debian_12() {
  [ -r /etc/os-release ] && (. /etc/os-release && [ "${ID:-}-${VERSION_ID:-}" = debian-12 ])
}
is_debian_12 || exit 0

missing=()
for package in $(sed 's/#.*//' "$@"); do
  # The user's own LLVM stands in for Debian's, but may come without clang.
  if [ "${LLVM_PREFIX:-/usr/lib/llvm-22}" != /usr/lib/llvm-22 ] && [[ $package == *-22* ]]; then
    if [[ $package != clang* ]] || [ -x "$LLVM_PREFIX/bin/${package%-22}" ]; then
      continue
    fi
  fi
  if [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
    missing+=("$package")
  fi
done
[ ${#missing[@]} -gt 0 ] || exit 0

as_root=()
if [ "$(id -u)" != 0 ]; then
  if ! command -v sudo >/dev/null; then
    echo "error: packages are missing; as root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi
echo "Installing ${missing[*]}"
# One unreachable source among several need not stop the installation.
"${as_root[@]}" apt-get update -q || true
if ! "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -q -y --no-install-recommends -o DPkg::Lock::Timeout=120 "${missing[@]}"; then
  echo "error: apt-get failed; LLVM 22 needs bookworm-security among apt's sources" >&2
  exit 1
fi
