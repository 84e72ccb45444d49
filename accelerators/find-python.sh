#!/bin/sh
# Prints a Python that XLA's CUDA compiler installs into, or says why there is none.
if [ "$(uname)" != Linux ]; then
    echo "JAX's CUDA plugin exists only for Linux." >&2
    exit 1
fi

if [ -n "${H100_PYTHON:-}" ]; then
    set -- "$H100_PYTHON"
else
    # A shim of pyenv is on the PATH even if it fails, so each one is run.
    set -- python3 python3.12 python3.13 python3.14 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.*/bin/python
fi
for python in "$@"; do
    "$python" -c 'import sys; assert sys.version_info >= (3, 12); print(sys.executable)' 2>/dev/null && exit
done
echo "No Python 3.12 or later was found${H100_PYTHON:+ at $H100_PYTHON}. Name one in H100_PYTHON." >&2
exit 1
