#!/bin/sh
# download-wheels.sh DIRECTORY PYTHON VERSION: JupyterLab and all that it needs, for that version of Python.
set -eu
"$2" -m pip download --quiet --disable-pip-version-check --dest "$1" --only-binary :all: --python-version "$3" \
    --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 'jupyterlab~=4.4'
