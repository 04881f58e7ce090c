#!/bin/sh
# Stands in for `runbus` in a test suite that starts each hub in a directory of its own, and gives
# each such directory a database of its own.
#
# Usage: RUNBUS_TEST_POSTGRES=URL RUNBUS_PROGRAM=PATH tests/on-postgres.sh serve ...
set -eu

if [ ! -f database ]; then
    mkdir -p data
    name=hub_$$_$(date +%s)
    psql "$RUNBUS_TEST_POSTGRES" -Xqc "CREATE DATABASE $name"
    echo "${RUNBUS_TEST_POSTGRES%/*}/$name" >database
fi
RUNBUS_STORE=$(cat database) exec "$RUNBUS_PROGRAM" "$@"
