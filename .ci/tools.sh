# The functions with which the stages of .ci/run install their tools, unless they are there already.

tools=${LOGITLESS_CI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/logitless-ci}

fail() {
	echo "$*" >&2
	exit 1
}

need_debian() {
	local sudo= packages=(gcc libc6-dev pkg-config libopenmpi-dev openmpi-bin qemu-user-static iproute2)
	[ "$(id -u)" = 0 ] || sudo=sudo
	command -v npm >/dev/null || packages+=(npm)
	dpkg -s "${packages[@]}" >/dev/null 2>&1 && return
	$sudo apt-get update -qq
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${packages[@]}" >/dev/null
}

# need_conda FOLDER PACKAGE... installs from conda-forge into a folder of $tools.
need_conda() {
	local prefix=$tools/$1
	shift
	[ "$(cat "$prefix/.installed" 2>/dev/null)" = "$*" ] && return
	command -v micromamba >/dev/null || fail "micromamba is needed, to install $* from conda-forge"
	rm -rf "$prefix"
	micromamba create -y -q -p "$prefix" -c conda-forge "$@"
	echo "$*" >"$prefix/.installed"
}

need_linters() {
	need_conda lint 'golangci-lint=2' ruff mypy
	PATH=$tools/lint/bin:$PATH
}

need_python() {
	need_conda python python=3.11 uv
	export PYTHON=$tools/python/bin/python
	# Without bytecode, each import of torch takes twice as long. It is kept out of the checkout.
	unset PYTHONDONTWRITEBYTECODE
	export PYTHONPYCACHEPREFIX=$tools/bytecode
	"$tools/python/bin/uv" pip install -q --python "$PYTHON" -r .ci/requirements.txt
}

# need_cuda VERSION also sets the variables that cgo needs.
need_cuda() {
	need_debian
	need_conda "cuda${1%.*}" "cuda-version=$1" \
		cuda-cudart-dev cuda-driver-dev cuda-nvrtc-dev cuda-crt-dev_linux-64 libcublas-dev nccl
	eval "$(scripts/cuda-env.sh "$tools/cuda${1%.*}")"
}
