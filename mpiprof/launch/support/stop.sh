# shellcheck shell=bash disable=SC2154  # job.sh sets the variables
# logs/stop: anyone may add a line to end the job with its reports kept. docs/run-folder.md lists the lines.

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
