#!/bin/sh
# Runs a command several times. Prints the output of its first failure, and how many runs failed.
case $1 in '' | *[!0-9]* | 0) set -- ;; esac
[ $# -ge 2 ] || { echo "usage: repeat.sh TIMES COMMAND [ARGUMENT...]" >&2; exit 2; }
times=$1 run=0 failed=0
shift
while [ "$run" -lt "$times" ]; do
    run=$((run + 1))
    output=$("$@" 2>&1 </dev/null) && continue
    failed=$((failed + 1))
    [ "$failed" -gt 1 ] || printf 'Run %s failed:\n%s\n' "$run" "$output"
done
echo "$failed of $times runs failed."
[ "$failed" -eq 0 ]
