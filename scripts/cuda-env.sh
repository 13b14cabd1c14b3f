#!/bin/sh
# Prints the settings that `go build -tags gpu` needs:
#
#	eval "$(scripts/cuda-env.sh [PREFIX])"
#
# PREFIX is a CUDA 12 or 13 toolkit, or a conda environment that holds one.
# It defaults to $CUDA_HOME, and then to /usr/local/cuda.
set -eu

prefix=${1:-${CUDA_HOME:-/usr/local/cuda}}
compat=$(cd "$(dirname "$0")/../ops/cuda/compat" && pwd)

for root in "$prefix"/targets/*-linux "$prefix"; do
	[ -f "$root/include/cuda.h" ] && break
done
if [ ! -f "$root/include/cuda.h" ]; then
	echo "cuda-env.sh: no include/cuda.h under $prefix; pass the folder of a CUDA toolkit" >&2
	exit 1
fi
root=$(cd "$root" && pwd)
prefix=$(cd "$prefix" && pwd)
lib=$root/lib
[ -d "$root/lib64" ] && lib=$root/lib64

# The stubs stand in for the driver at link time only, so they stay off LD_LIBRARY_PATH.
cat <<END
export CGO_CFLAGS='-O2 "-I$compat" "-I$root/include" "-I$prefix/include" -Wno-deprecated-declarations'
export CGO_LDFLAGS='"-L$lib" "-L$lib/stubs" "-L$prefix/lib"'
export LD_LIBRARY_PATH='$lib'\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}
END
