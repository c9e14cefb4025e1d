# shellcheck shell=bash disable=SC2154  # job.sh sets the variables
# Functions for both job.sh and the ranks.
# shellcheck source=board.sh
source "$run/support/board.sh"

silent_pipe=''

# start COMMAND...: replace this shell by the command.
# The user may have exported variables whose names these scripts use too. The command gets the user's values back.
start() {
    ((${#users_variables[@]} == 0)) || export "${users_variables[@]}"
    exec "$@"
}

# ask_to_stop REASON [RANK [STATUS]]: end the job, with its reports kept. docs/run-folder.md lists the reasons.
ask_to_stop() {
    post stop "$@"
}

stop_requested() {
    has_heard stop
}

# gone PID: succeed if the process has ended. A zombie has ended too: in a container nobody may ever collect it.
gone() {
    local stat
    kill -0 "$1" || return 0
    read -r stat <"/proc/$1/stat" && [[ ${stat##*) } == Z* ]]
} 2>/dev/null

# doze SECONDS: sleep without starting a process, which would take a rank's core for a millisecond.
doze() {
    if ((BASH_VERSINFO[0] < 5)); then
        sleep "$1"
        return 0
    fi
    [ -n "$silent_pipe" ] || exec {silent_pipe}<> <(:)
    read -r -t "$1" -u "$silent_pipe" _
    return 0
}

# exit_status LAUNCHER_STATUS: return the job's exit status, by the first reason to stop that gives one.
# The launcher's own status is often that of a rank which the launcher killed, and not that of the first to fail.
exit_status() {
    local entry
    for entry in $heard; do
        case $entry in
        stop.program.*) return "${entry##*.}" ;;
        stop.collected) return 0 ;;
        stop.profiler* | stop.scratch* | stop.duplicate* | stop.unranked | stop.vanished) return 4 ;;
        stop.cancel | stop.signal | stop.time-limit* | stop.timeout | stop.dump) return 143 ;;
        esac
    done
    stop_requested && return $(($1 ? $1 : 1))
    return "$1"
}
