# shellcheck shell=bash disable=SC2154  # job.sh sets the variables
# For both job.sh and the ranks.

# exec, with the user's values back in the exported variables whose names these scripts use too.
start() {
    ((${#users_variables[@]} == 0)) || export "${users_variables[@]}"
    exec "$@"
}

# Anyone may add a line to logs/stop, to end the job with its reports kept. docs/run-folder.md lists the lines.
ask_to_stop() {
    echo "$*" >>"$run/logs/stop"
}

# The file is opened each time: NFS caches the answer to a mere test.
stop_requested() {
    read -r _ <"$run/logs/stop"
}

released() {
    grep -qx release "$run/logs/stop"
}
