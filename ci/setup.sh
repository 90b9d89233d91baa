# Sourced by the scripts beside it. Enters the repository's root and puts a virtual environment on PATH, after making it
# or bringing it up to date. A script may first set `venv`, `pins` and `extras`. PYTHON chooses a new one's interpreter.
# shellcheck shell=bash
set -euo pipefail
CDPATH='' cd -P "$(dirname "${BASH_SOURCE[0]}")/.."
venv=${venv:-.venv} pins=${pins:-ci/constraints.txt} extras=${extras-[dev]}

find_python() {
    local name
    for name in ${PYTHON:-python3 python3.13 python3.12 python3.11 python}; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    echo "jitconform needs Python 3.11 or newer; set PYTHON to such an interpreter" >&2
    return 1
}

# An environment that was moved or copied still runs its programs from the old place.
# shellcheck disable=SC1091
if ! ([[ -x $venv/bin/python && -x $venv/bin/pip ]] && source "$venv/bin/activate" && [[ $VIRTUAL_ENV -ef $venv ]]); then
    python=$(find_python)
    "$python" -m venv --clear "$venv"
fi
export PATH="$PWD/$venv/bin:$PATH"

requirements=$(cat pyproject.toml "$pins" | cksum)
if [[ $(cat "$venv/requirements.cksum" 2>/dev/null) != "$requirements" ]]; then
    echo "Installing jitconform and the versions of $pins in $venv" >&2
    python -m pip install --quiet --constraint "$pins" --editable ".$extras" >&2
    echo "$requirements" >"$venv/requirements.cksum"
fi
