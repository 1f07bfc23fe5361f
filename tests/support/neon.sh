#!/usr/bin/env bash
# Cross-compiles the package in this folder for arm64 and runs pytest on it under qemu-user.
# `make neon` runs it in a copy of the tree, as: neon.sh HOST_PYTHON PYTEST_ARGUMENTS...
set -euo pipefail
python=$1
shift
root=$PWD/arm64

# Debian's arm64 Python and PyPI's arm64 NumPy, unpacked here without touching the system.
if [ ! -e "$root/complete" ]; then
    mkdir -p "$root"/apt/{lists,archives}/partial
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State="$root/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$root/apt"
        -o Debug::NoLocking=1)
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends \
        python3 libpython3-dev libgomp1 libstdc++6
    for package in "$root"/apt/archives/*.deb; do dpkg --extract "$package" "$root"; done
    [ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
    version=$(readlink "$root/usr/bin/python3")
    "$python" -m pip install --quiet --target "$root/packages" --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        --python-version "${version#python}" numpy pytest
    touch "$root/complete"
fi

headers=$root/usr/include
_PYTHON_HOST_PLATFORM=linux-aarch64 SETUPTOOLS_EXT_SUFFIX=.so \
    CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" \
    CPPFLAGS="-I$headers/$(readlink "$root/usr/bin/python3") -idirafter $headers" \
    "$python" setup.py --quiet build_ext --inplace

# The other tests start compilers and new processes, or need more than NumPy.
[ $# -gt 0 ] || set -- tests/kernels/test_parity.py -k 'recorded_answers and python'
export PYTHONPATH=$PWD:$root/packages
qemu-aarch64 -L "$root" "$root/usr/bin/python3" -m pytest "$@"
