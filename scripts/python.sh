#!/usr/bin/env bash
# Runs a Python that has NumPy and pytest: $PYTHON, or else the system's, or else the one on PATH.
# The one on PATH is often a version manager's, which does not see the system's packages.
set -euo pipefail

# Otherwise this script would start itself without end.
if [[ ${PYTHON:-} -ef $0 ]]; then unset PYTHON; fi

for python in ${PYTHON:-/usr/bin/python3 python3}; do
  if "$python" -c 'import sys, numpy, pytest; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    exec "$python" "$@"
  fi
done
echo "error: found no Python 3.11 or later with numpy and pytest; name one with PYTHON=PATH" >&2
exit 1
