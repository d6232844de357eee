#!/bin/bash
# Installs the last commit outside the checkout, from a wheel and from a git URL, and runs both levels.
# Usage: scripts/check_install.sh [PYTHON], where PYTHON has the package `build`.
set -euo pipefail

python=$(command -v "${1:-python3}" | xargs -d '\n' realpath --no-symlinks)
repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone --quiet "$repository" source
"$python" -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
"$python" -m venv venv
venv/bin/pip install --quiet --constraint source/requirements.lock dist/*.whl

# The same files either way, so one run speaks for both.
venv/bin/pip install --quiet --no-deps --target from-git "git+file://$repository"
diff --recursive --exclude __pycache__ from-git/bids_app venv/lib/*/site-packages/bids_app
rm -rf source

venv/bin/morphoflow-simulate bids --controls 5 --patients 4 --voxel-mm 2.4
venv/bin/morphoflow bids results participant
venv/bin/morphoflow bids results group --permutations 100
ls results/sub-001.html results/group.html results/group/{zscores,performance}.tsv
