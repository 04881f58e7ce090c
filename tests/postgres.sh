#!/bin/sh
# A scratch PostgreSQL from Debian's package, on a free loopback port, in a temporary directory.
# It asks for no password, and touches no other cluster.
#
# Usage: tests/postgres.sh start [SETTING=VALUE...]   starts one and prints its URL
#        tests/postgres.sh standby URL                starts a standby of it and prints that one's URL
#        tests/postgres.sh sql URL STATEMENT...       runs the statements and prints their rows
#        tests/postgres.sh ctl URL ARGUMENT...        runs pg_ctl, such as: restart -m immediate
#        tests/postgres.sh stop URL                   ends it and deletes its data
set -eu

fail() {
    echo "$0: $1" >&2
    exit 2
}

if ! ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1; then
    [ "$(id -u)" = 0 ] || fail "PostgreSQL is missing: apt-get install postgresql"
    apt-get update -qq >&2
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends postgresql >/dev/null
fi
programs=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
cd /

# The server refuses to run as root.
as_owner() {
    if [ "$(id -u)" = 0 ]; then
        setpriv --reuid postgres --regid postgres --clear-groups "$@"
    else
        "$@"
    fi
}

pg_ctl() {
    as_owner "$programs/pg_ctl" --silent --pgdata "$data" --log "$data/log" "$@"
}

# The port names the directory, so that a URL is all that the other commands need.
use_port() {
    port=$1
    data=/tmp/runbus-postgres-$port
}

use_url() {
    address=${1##*:}
    use_port "${address%%/*}"
    [ -f "$data/PG_VERSION" ] || fail "no scratch server has the URL $1"
}

create() {
    use_port "$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')"
    as_owner mkdir -m 700 "$data"
    trap 'cat "$data/log" >&2; rm -rf "$data"' EXIT
}

launch() {
    for setting in listen_addresses=127.0.0.1 unix_socket_directories= "port=$port" "$@"; do
        echo "${setting%%=*} = '${setting#*=}'"
    done >>"$data/postgresql.conf"
    pg_ctl start
    trap - EXIT
    echo "postgres://postgres@127.0.0.1:$port/postgres"
}

case ${1:-}:$# in
start:*)
    shift
    create
    as_owner "$programs/initdb" --username postgres --auth trust --encoding UTF8 --locale C.UTF-8 \
        --no-sync "$data" >/dev/null
    launch "$@"
    ;;
standby:2)
    use_url "$2"
    create
    as_owner "$programs/pg_basebackup" --dbname "$2" --pgdata "$data" --write-recovery-conf \
        --checkpoint fast --no-sync
    : >"$data/log"
    launch
    ;;
sql:[3-9])
    use_url "$2"
    url=$2
    shift 2
    printf '%s;\n' "$@" | "$programs/psql" --no-psqlrc --quiet --tuples-only --no-align \
        --set ON_ERROR_STOP=1 "$url"
    ;;
ctl:[3-9])
    use_url "$2"
    shift 2
    pg_ctl "$@"
    ;;
stop:2)
    use_url "$2"
    if pg_ctl status >/dev/null; then pg_ctl stop --mode immediate; fi
    rm -rf "$data"
    ;;
*)
    fail "usage: start [SETTING=VALUE...] | standby URL | sql URL STATEMENT... | ctl URL ARGUMENT... | stop URL"
    ;;
esac
