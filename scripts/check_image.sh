#!/bin/bash
# Builds the image with buildah, which needs no Docker engine and no registry, and runs it with buildah and Apptainer.
# Usage, as root: scripts/check_image.sh WORK_DIR [BIDS_DIR LABEL]
# It needs mmdebstrap, buildah, apptainer and a native morphoflow on PATH. BIDS_DIR holds the real head sub-LABEL.
# Without it, the image is only built. What WORK_DIR already holds is not built again: after a change to the source,
# delete image.tar, and the layers of Debian and the libraries are reused.
set -euo pipefail

repository=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1"
work=$(realpath "$1")
export BUILDAH_ISOLATION=chroot STORAGE_DRIVER=${STORAGE_DRIVER:-overlay} # or vfs, which is slow but works anywhere
buildah() { command buildah --root "$work/storage" "$@"; }

build() {
    [[ -f $work/base.tar ]] || mmdebstrap --variant=apt bookworm "$work/base.tar"
    local base mounts=()
    if ! buildah inspect --type image morphoflow-base &>/dev/null; then
        base=$(buildah from scratch)
        buildah add --quiet "$base" "$work/base.tar" /
        buildah commit --quiet --rm "$base" morphoflow-base
    fi
    # The machine's certificates and pip settings are mounted for the build, and so stay out of the image.
    mounts+=(--volume "$(realpath "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}"):/run/build/ca.crt:ro")
    printf '[global]\ncert = /run/build/ca.crt\nindex-url = %s\n' \
        "$(python3 -m pip config get global.index-url 2>/dev/null || echo https://pypi.org/simple)" >"$work/pip.conf"
    mounts+=(--volume "$work/pip.conf:/etc/pip.conf:ro")
    buildah bud --layers --pull-never "${mounts[@]}" --tag morphoflow --build-arg BASE_IMAGE=localhost/morphoflow-base \
        --build-arg REVISION="$(git -C "$repository" rev-parse HEAD)" "$repository"
    buildah push --quiet morphoflow "docker-archive:$work/image.tar"
}

# Both run as user 1234 or without privileges, with no network, no home, and the input read-only.
with_buildah() {
    local input=$1 output=$2
    unshare --net buildah --root "$work/storage" run --user 1234 --env HOME=/nonexistent \
        --volume "$input:/bids:ro" --volume "$output:/out" "$container" -- "${@:3}"
}
with_apptainer() {
    local input=$1 output=$2
    unshare --net apptainer --silent exec --no-privs --containall --no-home \
        --bind "$input:/bids:ro,$output:/out" "$work/image.sif" "${@:3}"
}

# Runs a command, and fails if it compiles a kernel. Workers end without flushing, so the log must not be buffered.
precompiled() {
    "with_$engine" "$1" "$2" env NUMBA_DEBUG_CACHE=1 PYTHONUNBUFFERED=1 "${@:3}" >"$runs/numba.log" || exit
    grep -q 'data \(loaded\|saved\)' "$runs/numba.log" || { echo "$engine: Numba logged nothing." && exit 1; }
    ! grep 'data saved' "$runs/numba.log" || { echo "$engine: these kernels were not in the image's cache." && return 1; }
}

[[ -f $work/image.tar ]] || { build; rm -f "$work/image.sif"; }
[[ -f $work/image.sif ]] || apptainer --silent build --mksquashfs-args "-comp lz4" \
    "$work/image.sif" "docker-archive:$work/image.tar"
(($# > 1)) || exit 0

heads=$(realpath "$2") label=$3
container=$(buildah from --quiet "docker-archive:$work/image.tar")
trap 'buildah rm "$container" >/dev/null' EXIT
root=$(buildah mount "$container")
echo "Unpacked size: $(du -sm "$root" | cut -f1) MB"
if [[ -s $root/etc/pip.conf || -s $root/run/build/ca.crt ]]; then
    echo "The image holds this machine's settings." && exit 1
fi
for name in $(grep -rhA1 -E '^@(parallel_)?kernel' "$repository/bids_app" --include='*.py' | grep -oP '^def \K\w+'); do
    compgen -G "$root/opt/morphoflow/caches/numba/*/*.$name-*.nbi" >/dev/null ||
        { echo "container/fill-caches does not reach the kernel $name." && exit 1; }
done

rm -rf "$work/runs"
mkdir -p "$work"/runs/{native,{buildah,apptainer}/{cohort,results,head,patient}}
(cd "$repository" && python3 -m benchmarks.jobs.people "$heads/sub-$label"/anat/*_T1w.nii* "$work/runs/dicom")
chmod -R a+rwX "$work/runs"
morphoflow "$heads" "$work/runs/native" participant --participant-label "$label"
for engine in buildah apptainer; do
    runs=$work/runs/$engine
    if precompiled "$heads" "$runs/head" python -c \
        'import numpy; from bids_app.classification.gram import mirror; mirror(numpy.eye(2, dtype="i1"))' >"$runs/control.log"; then
        echo "$engine: a kernel for a new type was compiled, and the check missed it." && exit 1
    fi
    precompiled "$heads" "$runs/cohort" morphoflow-simulate /out --controls 5 --patients 4 --sites 2 --voxel-mm 2.4 --seed 1
    precompiled "$runs/cohort" "$runs/results" morphoflow /bids /out participant
    precompiled "$runs/cohort" "$runs/results" morphoflow /bids /out group --permutations 100
    precompiled "$heads" "$runs/head" morphoflow /bids /out participant --participant-label "$label"
    precompiled "$work/runs/dicom" "$runs/patient" morphoflow-patient /bids/first /bids/second /out
    grep -q centile "$runs/patient/sub-patient.html"
    test -s "$runs/patient/sub-patient/anat/sub-patient_change.tsv"
    paste <(cat "$work"/runs/native/sub-*/anat/*_seg-structures_volumes.tsv) "$runs"/head/sub-*/anat/*_seg-structures_volumes.tsv |
        awk -v engine="$engine" 'NR > 1 && $2 > 0 { d = ($5 - $2) / $2 * 100; d = d < 0 ? -d : d; if (d > worst) worst = d }
            END { printf "%s: volumes differ from the native run by at most %.4f%%\n", engine, worst; exit worst > 0.1 }'
done
