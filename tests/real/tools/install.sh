# Installs pinned outside tools into a cache folder that every checkout shares.
# Sourced by tests/real/run, benches/run and .ci/run, from the root of the checkout.

export ROLLWAY_TOOLS="${ROLLWAY_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/rollway-tools}"
mkdir -p "$ROLLWAY_TOOLS"
export PATH="$ROLLWAY_TOOLS/conda/bin:$PATH"

# need PROGRAM FIX
need() {
    command -v "$1" >/dev/null || { echo "error: $1 is not on PATH: $2" >&2; exit 1; }
}

# provide NAME LIST INSTALLER: calls `INSTALLER FOLDER LINE...` with the lines of LIST, unless the
# last install into that folder had them all.
provide() (
    local folder="$ROLLWAY_TOOLS/$1" lines
    mapfile -t lines < <(sed -E 's/#.*//; s/^\s+|\s+$//g; /^$/d' "$2")
    exec 9>"$folder.lock"
    flock 9
    if [[ -d $folder && -f $folder.done ]] && ! printf '%s\n' "${lines[@]}" | grep -qvxFf "$folder.done"; then
        return
    fi
    echo "Installing $2 into $folder" >&2
    rm -f "$folder.done"
    "$3" "$folder" "${lines[@]}" >&2
    printf '%s\n' "${lines[@]}" >"$folder.done"
)

from_conda() {
    need micromamba "install it (https://mamba.readthedocs.io), to get programs from conda-forge"
    local verb=create
    [[ -d $1/conda-meta ]] && verb=install
    micromamba "$verb" --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

from_pypi() {
    uv venv --quiet --allow-existing --python "$ROLLWAY_TOOLS/conda/bin/python" "$1"
    uv pip install --quiet --compile-bytecode --python "$@"
}

files_from_pypi() {
    uv pip install --quiet --no-deps --python "$ROLLWAY_TOOLS/conda/bin/python" --target "$@"
}

from_npm() {
    npm install --no-audit --no-fund --save-exact --loglevel error --prefix "$@"
}

# With package lists of its own, so that it needs neither root nor an earlier `apt-get update`.
from_debian() (
    need apt-get "run on Debian or Ubuntu, whose proxies the tests use"
    mkdir -p "$1/apt/lists/partial" && cd "$1/apt"
    local apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o APT::Sandbox::User=)
    "${apt[@]}" update
    "${apt[@]}" download "${@:2}"
    for package in *.deb; do dpkg-deb --extract "$package" "$1"; done
    rm -r "$1/apt"
)

from_hub() {
    local folder=$1 model
    for model in "${@:2}"; do
        "$ROLLWAY_TOOLS/python/bin/python" tests/real/tools/fetch_model.py "$model" "$folder"
    done
}

provide_programs() { provide conda tests/real/tools/conda.txt from_conda; }
provide_python() { provide python tests/real/tools/pypi.txt from_pypi; }
provide_agents() { provide npm tests/real/tools/npm.txt from_npm; }
provide_proxies() { provide debian tests/real/tools/debian.txt from_debian; }
provide_models() { provide models tests/real/tools/models.txt from_hub; }
provide_torch() { provide torch tests/real/tools/torch.txt from_conda; }
provide_readers() { provide readers tests/real/tools/readers.txt files_from_pypi; }
provide_s3() { provide s3 tests/real/tools/s3.txt from_conda; }
provide_templates() { provide templates tests/real/tools/templates.txt files_from_pypi; }
provide_monitoring() { provide monitoring tests/real/tools/monitoring.txt from_pypi; }
provide_prometheus() { provide prometheus tests/real/tools/prometheus.txt from_debian; }
provide_cluster() { provide cluster tests/real/tools/cluster.txt from_conda; }
provide_linters() { provide linters tests/real/tools/linters.txt from_conda; }
provide_sidecars() {
    provide peer-litellm examples/litellm/requirements.txt from_pypi
    provide peer-smg examples/smg/requirements.txt from_pypi
}
provide_trainers() { provide trainers tests/real/tools/trainers.txt files_from_pypi; }

# Chromium needs many libraries, so it is installed and not unpacked.
provide_browser() {
    if [[ -z ${ROLLWAY_CHROMIUM:-} && $EUID == 0 ]] && ! command -v chromium >/dev/null; then
        need apt-get "install Chromium, and name it with ROLLWAY_CHROMIUM"
        apt-get -qq update
        DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends chromium fonts-dejavu-core >&2
    fi
    need "${ROLLWAY_CHROMIUM:-chromium}" "install it (apt-get install chromium), or set ROLLWAY_CHROMIUM"
}

# offline COMMAND...: becomes COMMAND, with loopback as its only network. Nothing it starts outlives it.
offline() {
    # unshare mounts /proc, since under bwrap's own no sandbox of a test could mount another.
    exec unshare --map-current-user --pid --mount-proc --kill-child \
        bwrap --dev-bind / / --unshare-net -- "$@"
}
