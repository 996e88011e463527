#!/usr/bin/env bash
# Run a command on another OpenCL driver, with the GPU's kernels unless MUSHIN_SCHEDULE says otherwise.
#
#     tests/on_driver.sh pocl|intel|rusticl FOLDER COMMAND...
#
# The driver is installed into FOLDER, once. The first two need micromamba, and the third Debian or Ubuntu.
set -euo pipefail
usage() { sed -n '4s/^# */usage: /p' "$0" >&2 && exit 2; }
[ $# -ge 3 ] || usage
prefix=$(realpath -m "$2/$1")
export OCL_ICD_VENDORS=$prefix/etc/OpenCL/vendors MUSHIN_SCHEDULE=${MUSHIN_SCHEDULE:-gpu}

from_conda() {
    [ -d "$OCL_ICD_VENDORS" ] || micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$1"
}

case $1 in
pocl)
    from_conda "pocl=7"
    export MUSHIN_DEVICE="Language 7"
    ;;
intel)
    from_conda intel-opencl-rt
    export MUSHIN_DEVICE="Intel(R) OpenCL" LD_PRELOAD=$prefix/lib/libstdc++.so.6
    ;;
rusticl)
    # Unpacked and not installed, so that other programs do not find it.
    if [ ! -d "$OCL_ICD_VENDORS" ]; then
        mkdir -p "$prefix"
        (cd "$prefix" && apt-get download -qq mesa-opencl-icd && dpkg --extract ./*.deb .)
        find "$OCL_ICD_VENDORS" -type f ! -name rusticl.icd -delete
        realpath "$prefix"/usr/lib/*/libRusticlOpenCL.so.1 >"$OCL_ICD_VENDORS/rusticl.icd"
        echo "It needs the packages that mesa-opencl-icd depends on: $(dpkg --field "$prefix"/*.deb Depends)"
    fi
    export MUSHIN_DEVICE=rusticl RUSTICL_ENABLE=llvmpipe
    ;;
*) usage ;;
esac
exec "${@:3}"
