# shellcheck shell=bash disable=SC2154,SC2034  # the files of the supervisor share their variables
# Finds out whether and how a rank's program has failed, and tells the other ranks.

EXITING_S=5 # a Python rank that exits with a failure may wait so long in MPI_Finalize

# Succeeds if the program has failed, but still runs.
# `failed` comes from a program that has called MPI_Abort or raised an exception, and now waits to be ended.
# `exiting` comes from a Python program, whose MPI_Finalize waits for ranks that may be waiting for this one.
program_failed() {
    [ -s "$scratch/failed" ] && return
    [ -s "$scratch/exiting" ] || return
    exiting_since=${exiting_since:-$SECONDS}
    ((SECONDS - exiting_since > EXITING_S)) && mv "$scratch/exiting" "$scratch/failed"
}

# The program and run_program are both gone, and have left no status.
note_unseen_end() {
    if [ -n "$scratch_is_lost" ]; then
        ask_to_stop scratch "$rank"
    else
        echo 137 1<>"$scratch/status" # they were killed together
    fi
}

# Sets $status and notes it, if the program has ended or failed. After a failure, asks to stop the job.
report_failure() {
    read -r status <"$scratch/failed" || read -r status <"$scratch/status"
    [ -n "$status" ] || return
    uncover_failure
    take_abort_code
    [ "$status" != 137 ] || note_oom_kill
    # Slurm is about to kill the whole step, under `mpiprof run` too. Only the keeper puts that off.
    [ ! -e "$scratch/connected" ] || held_connection=1
    if [ "$status" = 0 ] && [ -e "$scratch/unfinalized" ] || [ "$status$held_connection" = 01 ]; then
        note unfinalized=1
        note program=1
        announce_failure 1
        [ -n "$prefixed" ] || status=1
    elif [ -n "$passed_signal" ] && ((status == 128 + passed_signal)); then
        note stopped=1
        announce_failure
    else
        note "program=$status"
        [ "$status" = 0 ] || announce_failure "$status"
    fi
} 2>/dev/null

# announce_failure [STATUS]: have all reports written. Without a status, a signal from the launcher was the cause.
announce_failure() {
    if [ -n "$prefixed" ] && [ -z "$held_connection" ] && [ ! -s "$scratch/failed" ]; then
        leave_failure_to_launcher "$@"
    elif (($#)); then
        awaits=all.saved
        ask_to_stop program "$rank" "$1" || signal_other_nodes
    else
        awaits=all.saved
        ask_to_stop signal
    fi
}

# Reaches the other ranks where the board cannot be written to. on_usr1 in entry.sh takes the signal.
signal_other_nodes() (
    [ -z "$prefixed" ] && [ "${rank_variables[*]}" = SLURM_PROCID ] || return
    unset "${!SCANCEL_@}"
    scancel --signal=USR1 "$SLURM_JOB_ID.$SLURM_STEP_ID"
)

# MPICH's MPI_Abort ends the program by SIGABRT. The program's own code is in the message.
take_abort_code() {
    [ "$status" = 134 ] && [ -e "$log.log" ] || return 0
    nap && nap
    if [[ $(tail -n 20 "$log.log") =~ application\ called\ MPI_Abort\([^,]*,\ (-?[0-9]+)\) ]]; then
        status=$((BASH_REMATCH[1] & 255 ? BASH_REMATCH[1] & 255 : 1))
    fi
}

# Sets $oom_kills to the number of processes of this control group that the kernel has killed for lack of memory.
count_oom_kills() {
    local controllers group key value
    if [ -z "$oom_file" ]; then
        while IFS=: read -r _ controllers group; do
            [[ ,$controllers, != *,memory,* ]] || oom_file=/sys/fs/cgroup/memory$group/memory.oom_control # version 1
            [ -n "$controllers$oom_file" ] || oom_file=/sys/fs/cgroup$group/memory.events
        done </proc/self/cgroup
    fi
    while read -r key value; do
        [ "$key" != oom_kill ] || oom_kills=$value
    done <"$oom_file"
} 2>/dev/null

note_oom_kill() {
    local kills_at_start=$oom_kills
    count_oom_kills
    [ "$oom_kills" = "$kills_at_start" ] || note out_of_memory=1
}
