# shellcheck shell=bash disable=SC2154  # job.sh and launch.sh set the variables
# The clocks that job.sh watches: Slurm's time limit, --time where no scheduler enforces that, and --timeout.

FIRST_RETRY_S=15 # after squeue has not told the time that is left. The pause then grows
LONGEST_RETRY_S=3600

next_question=0 retry_s=$FIRST_RETRY_S
began='' unheld_since='' # when the program began, and when a debugger last let go of it

# Succeeds from stop_margin_s before Slurm's time limit on.
# Slurm leaves little time after its own signal, and its --signal may come a minute early.
time_limit_is_near() {
    [ -n "$SLURM_JOB_ID" ] && [ "${stop_margin_s-0}" != 0 ] && ((SECONDS >= next_question)) || return
    local time_left seconds_left
    time_left=$(time_left_in_slurm)
    if [[ ! $time_left =~ ^(([0-9]+)-)?(([0-9]+):)?([0-9]+):([0-9]+)$ ]]; then
        if [ -z "$time_left" ] && ((retry_s == FIRST_RETRY_S)); then
            echo "mpiprof: squeue does not tell the time limit. Until it does, the job cannot stop early for its reports."
        fi
        next_question=$((SECONDS + retry_s))
        retry_s=$((retry_s * 4 < LONGEST_RETRY_S ? retry_s * 4 : LONGEST_RETRY_S))
        return 1
    fi
    set -- "${BASH_REMATCH[@]}"
    seconds_left=$(((10#0$3 * 24 + 10#0$5) * 3600 + 10#$6 * 60 + 10#$7))
    [ "$stop_margin_s" = auto ] && stop_margin_s=$((seconds_left / 20 < 60 ? seconds_left / 20 + 1 : 60))
    next_question=$((SECONDS + seconds_left - stop_margin_s)) # and then ask again: the limit may have been raised
    ((seconds_left <= stop_margin_s))
}

# Prints the time that this job has left. The id of an array's last task also selects all its siblings.
time_left_in_slurm() (
    unset "${!SQUEUE_@}" # a user's defaults, such as a partition, would hide the job
    squeue --noheader --states=running --jobs="$SLURM_JOB_ID" --format='%A %L' 2>/dev/null |
        sed -n "s/^$SLURM_JOB_ID //p"
)

# Succeeds once the program runs. The clocks start only then, since a launch line may queue.
program_has_begun() {
    [ -z "$began" ] && has_heard program.began && began=$SECONDS unheld_since=$SECONDS
    [ -n "$began" ]
}

# Asks to stop a job that has run for $time_limit_s.
watch_own_time_limit() {
    [ -n "$time_limit_s" ] && program_has_begun && ((SECONDS - began > time_limit_s)) && ask_to_stop time-limit
}

# watch_timeout LAUNCHER_PID: once --timeout has run out, take the ranks' stacks and ask to stop the job.
# The clock starts again after a rank was held.
watch_timeout() {
    [ -n "$timeout_s" ] && ! stop_requested && program_has_begun || return 0
    ((SECONDS - unheld_since <= timeout_s)) || read_board
    [[ $listing != *" held."* ]] || unheld_since=$SECONDS
    ((SECONDS - unheld_since > timeout_s)) || return 0
    echo "mpiprof: the job has run for $timeout_s s (--timeout). Taking every rank's stack."
    "${stacks_command[@]}" "$run" </dev/null >/dev/null
    ! kill -0 "$1" 2>/dev/null || ask_to_stop timeout
}
