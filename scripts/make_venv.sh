#!/usr/bin/env bash
# make_venv.sh NAME: keeps $TILEWRIGHT_BUILD/NAME-venv as scripts/NAME-requirements.txt says.
set -euo pipefail
cd "$(dirname "$0")/.."

venv=$TILEWRIGHT_BUILD/$1-venv requirements=scripts/$1-requirements.txt
wanted=$(scripts/python.sh -c 'import sys; print(sys.executable)' && cat "$requirements")
if [ "$(cat "$venv/installed" 2>/dev/null)" != "$wanted" ]; then
  echo "Installing $requirements into $venv" >&2
  scripts/python.sh -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --no-compile -r "$requirements"
  echo "$wanted" >"$venv/installed"
fi
