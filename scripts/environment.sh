# Sourced from the repository's root. Activates .venv, after filling it if it is missing or stale.
if ! cmp --silent requirements-dev.txt .venv/requirements-dev.txt; then
  python3 -m venv .venv
  .venv/bin/python -m pip install --quiet --no-compile --requirement requirements-dev.txt
  cp requirements-dev.txt .venv/
fi
export PATH="$PWD/.venv/bin:$PATH"
export PYTHONPATH="$PWD/python"
export TF_CPP_MIN_LOG_LEVEL=3
# The native module takes Python's symbols from the process that loads it.
export PYO3_BUILD_EXTENSION_MODULE=1
