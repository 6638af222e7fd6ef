#!/bin/sh
# Writes tests/store/kept/VERSION: a store of generated data, made by the code of this checkout.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
PYTHONPATH="$root" "$root/.venv/bin/python" -P "$root/tests/store/keep.py"
