# Sourced by the other scripts: `use_environment [EXTRAS]` makes .venv and installs fbeta into it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

use_environment() {
    local extras=${1:-} venv=$root/.venv
    local stamp=$venv/.installed-${extras:-base}
    [ -x "$venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$venv"
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        echo "Installing fbeta${extras:+[$extras]} into $venv" >&2
        "$venv/bin/python" -m pip install --quiet --no-compile --editable "$root${extras:+[$extras]}" >&2
        cp "$root/pyproject.toml" "$stamp"
    fi
    PATH=$venv/bin:$PATH
    cd "$root"
}
