# shellcheck shell=bash disable=SC2154,SC2034  # the files of the supervisor share their variables
# The process that the launcher knows as the rank. It stands in for the supervisor, and passes signals on.

# What the launcher starts. Finds the rank's number, detaches the supervisor, and returns the status that it prints.
on_each_rank() {
    local variable line supervisor='' unpassed='' copiers='' pid='' saved='' scratch_is_lost=''
    rank=''
    for variable in "${rank_variables[@]}"; do
        rank=${rank:-${!variable}}
    done
    if [[ ! $rank =~ ^[0-9]+$ ]]; then
        ask_to_stop unranked
        return 4
    fi
    export MPIPROF_RANK=$rank
    log=$run/logs/rank.$rank node=${SLURMD_NODENAME:-$HOSTNAME}
    if ! (set -o noclobber && describe_node >"$log.status") 2>/dev/null; then
        [ -e "$log.status" ] && ask_to_stop duplicate "$rank"
        return 4
    fi
    make_mark "progress/started.$rank"
    if ! make_scratch; then
        ask_to_stop scratch "$rank"
        note_done
        return 4
    fi
    join_node
    catch_signals
    start_copiers
    # The supervisor prints its process id, and at its end the exit status.
    while read -r line || (($? > 128)); do # a signal may interrupt the read
        [ -n "$line" ] || continue
        [ -z "$supervisor" ] || return "$line"
        supervisor=$line
        for variable in $unpassed; do
            tell_supervisor "$variable"
        done
    done < <(
        set -m
        supervise 2>>"$log.profiler.log" &
    )
    end_processes # the supervisor was killed
    clean_up
    leave_node
    return 4
}

# The launcher's signals to end go to the supervisor, which needs neither the run folder nor TMPDIR to act on them.
catch_signals() {
    local signal
    # shellcheck disable=SC2064
    for signal in HUP INT TERM; do
        trap "tell_supervisor $signal" "$signal"
    done
    # Sites send these to ask for a checkpoint.
    trap on_usr1 USR1
    trap 'pass_on USR2' USR2
    [ -z "$prefixed" ] || begin_prefixed_rank
}

# tell_supervisor SIGNAL
tell_supervisor() {
    if [ -z "$supervisor" ]; then
        unpassed+=" $1"
    else
        kill -s "$1" "$supervisor" && ring
    fi
} 2>/dev/null

# Where the board cannot be written to, job.sh stops the ranks with USR1. Otherwise the signal is the program's.
on_usr1() {
    if [ -n "$prefixed" ] || true 2>/dev/null >>"$run/logs/progress/signalled.$rank.$RANDOM"; then
        pass_on USR1
    else
        tell_supervisor TERM
    fi
}
