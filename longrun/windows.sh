#!/bin/bash
# Runs Windows CPython under Wine, on this checkout:   longrun/windows.sh -m pytest -q tests/ledger
# The first run needs apt-get, micromamba and pip, and unpacks 1.5 GB into WSR_MQ_WINE. It installs nothing.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
home=${WSR_MQ_WINE:-${XDG_CACHE_HOME:-$HOME/.cache}/wsr_mq-wine}
usr=$home/root/usr
wheels="attrs structlog colorama pytest pytest-timeout hypothesis click rich lxml urllib3 cheroot trustme
  flask cronsim cattrs sqlalchemy cryptography==42.0.8 psycopg[binary] tzdata" # later cryptography wheels do not load under Wine

wine() {
  # Wine's own C runtime gives a lock conflict no errno, so Python's is used.
  LD_LIBRARY_PATH=$usr/lib/x86_64-linux-gnu WINEPREFIX=$home/prefix WINEDEBUG=-all \
    WINESERVER=$usr/lib/wine/wineserver64 WINELOADER=$usr/lib/wine/wine64 WINEPATH="Z:$home/py/Library/bin" \
    WINEDLLOVERRIDES="mscoree=;mshtml=;winemenubuilder.exe=d${runtime:-}" "$usr/lib/wine/wine64" "$@" </dev/null
}

if [ ! -f "$home/ready" ]; then
  mkdir -p "$home/debs"
  cd "$home/debs"
  apt-get install -s --reinstall --no-install-recommends wine wine64 | awk '/^Inst/{print $2}' |
    xargs apt-get download -qq
  for deb in *.deb; do dpkg-deb -x "$deb" "$home/root"; done
  ln -sf wineserver64 "$usr/lib/wine/wineserver"
  cp "$usr/x86_64-w64-mingw32/lib/zlib1.dll" "$usr/lib/x86_64-linux-gnu/wine/x86_64-windows/"
  micromamba create -q -y -p "$home/py" --platform win-64 -c conda-forge python=3.12
  wine wineboot -i
  wine winecfg -v win10
  touch "$home/ready"
fi
if [ "$(cat "$home/wheels" 2>/dev/null)" != "$wheels" ]; then
  set -f
  python3 -m pip install -q --upgrade --target "$home/site" --platform win_amd64 --python-version 3.12 \
    --only-binary :all: $wheels
  echo "$wheels" >"$home/wheels"
fi
# The metadata gives `wsr-mq --version` its answer, and pytest its plugin.
if [ "$root/pyproject.toml" -nt "$home/project" ]; then
  rm -rf "$home/project"
  python3 -m pip install -q --no-deps --target "$home/project" "$root"
fi
# Wine aborts in the WMI query that the platform module makes if it can.
echo 'import sys; sys.modules["_wmi"] = None' >"$home/project/sitecustomize.py"

cd "$root"
# Python crashes under Wine if its output is a file, so it gets a pipe.
runtime=";ucrtbase=n" PYTHONPATH="Z:$root/src;Z:$home/project;Z:$home/site" \
  wine "$home/py/python.exe" "$@" 2>&1 | cat
