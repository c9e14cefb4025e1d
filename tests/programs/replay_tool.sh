#!/bin/bash
# Stands in for ncu or compute-sanitizer, which need a GPU: runs the program, and leaves real output from $REPLAYED.
case $* in *--import*) exec cat "$2" ;; esac
while [[ $1 == --* ]]; do
    case $1 in --export=* | --log-file=*) pattern=${1#*=} ;; esac
    shift
done
[ -e "$1" ] || command -v "$1" >/dev/null || exit 0 # mpiprof tries the options on a program that is not there
variable=${pattern#*%q\{} variable=${variable%%\}*}
cp "$REPLAYED"/*."${!variable}".* "${pattern/"%q{$variable}"/${!variable}}"
[[ $pattern == *.ncu-rep ]] && echo '==PROF== Profiling "relax": 0%....50%....100% - 38 passes'
"$@"
