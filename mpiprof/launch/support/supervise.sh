# shellcheck shell=bash disable=SC2154,SC2034  # rank.sh sets the variables, and the other files use the locals
# Keeps one rank's report, however the job ends.
#
#   launcher - on_each_rank . . . supervise - profiler - run_program - program
#
# Launchers kill the ranks' process groups without notice, so `supervise` is detached from `on_each_rank`. Slurm can
# kill a whole step once any rank is gone, so after a failure no rank ends before all have saved their reports.
# The parts talk through a scratch folder, and open no file descriptor by number, since any may be MPI's.
#
# Under `mpiprof run`, $prefixed is set. prefix.sh says what differs then.
# shellcheck source=collection.sh
source "$run/support/collection.sh"
# shellcheck source=common.sh
source "$run/support/common.sh"
# shellcheck source=debug.sh
source "$run/support/debug.sh"
# shellcheck source=prefix.sh
source "$run/support/prefix.sh"
# shellcheck source=processes.sh
source "$run/support/processes.sh"
# shellcheck source=profiler.sh
source "$run/support/profiler.sh"
# shellcheck source=program.sh
source "$run/support/program.sh"
# shellcheck source=scratch.sh
source "$run/support/scratch.sh"

BARRIER_S=120 # the longest wait for the other ranks' reports
QUICK_TICKS=30

# What the launcher starts. Finds the rank's number, detaches the supervisor, and returns the status that it prints.
on_each_rank() {
    local variable status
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
    if ! make_scratch; then
        ask_to_stop scratch "$rank"
        note saved=1 && note done=1
        return 4
    fi
    trap 'ask_to_stop launcher' HUP INT TERM
    [ -z "$prefixed" ] || begin_prefixed_rank
    # Sites send these to ask for a checkpoint.
    trap 'pass_on USR1' USR1
    trap 'pass_on USR2' USR2
    start_copiers
    until read -r status; do
        (($? > 128)) && continue # a signal has interrupted the read
        end_processes # the supervisor was killed
        clean_up
        return 4
    done < <(
        set -m
        supervise 2>>"$log.profiler.log" &
    )
    return "$status"
}

# Takes a rank through its whole life, and prints its exit status. The functions below share these local variables.
supervise() {
    local status='' pid='' profiler_group='' stopper='' hold='' occupied='' gpu_failed='' restarted=''
    local starter='' collection='' collection_began='' saved='' passed_signal='' asked_for_signal='' awaits_reports=''
    local next_sign='' next_room_look='' first_free_kb='' last_free_kb='' last_used_kb=''
    trap 'ask_to_stop launcher' HUP INT TERM
    [ -z "$prefixed" ] || trap : HUP INT TERM
    trap : PIPE USR1 USR2
    set -m
    note "supervisor=${BASHPID:-$$}"
    prepare_collection
    start_program
    watch_program
    [ -z "$hold" ] || note held=
    finish_dumps
    [ -n "$status" ] || report_failure
    [ -n "$status" ] || note_stopped
    dump_flight_recorder
    save_report
    note saved=1
    [ -z "$awaits_reports" ] || wait_until "$BARRIER_S" may_end
    end_processes
    [ -z "$profiler_group" ] || finish_profiler
    clean_up
    echo "$status" 2>/dev/null # on_each_rank may be gone
}

# Notes that the program still runs, and is to be ended because the job stops.
note_stopped() {
    note stopped=1
    status=143 awaits_reports=release
    [ -z "$prefixed" ] || explain_stop
}

# Waits for the last of the program's output, removes the scratch folder, and notes that the rank is done.
clean_up() {
    finish_copiers
    rm -rf "$scratch" "$log.held"
    note done=1
}

# Succeeds once ending this rank cannot cost another rank its report. $$ is the process of on_each_rank.
may_end() {
    gone "$$" || released || { [ -n "$prefixed" ] && step_lets_go; }
}

# Returns once the program has ended or failed, or somebody has asked to stop the job.
watch_program() {
    local waiter ticks=0 ticks_per_look=$((ranks > 64 ? 4 : 1)) # spares the shared file system
    until [ -s "$scratch/pid" ]; do
        [ -s "$scratch/profiler" ] && restart_profiler
        if [ -s "$scratch/profiler" ] || { ((++ticks % 300 == 0)) && stop_requested; }; then
            [ -s "$scratch/pid" ] || ask_to_stop profiler "$rank"
            break
        fi
        nap
    done
    read -r pid 2>/dev/null <"$scratch/pid" || return
    read -r waiter <"$scratch/waiter"
    note "pid=$pid"
    ticks=0
    start_process_notes
    until program_ended || [ -s "$scratch/failed" ]; do
        if gone "$pid" && gone "$waiter"; then
            program_ended || echo 137 >"$scratch/status" # killed along with run_program
        elif gone "$$"; then
            break
        elif ((++ticks % ticks_per_look == 0)); then
            stop_requested && break
            watch_collection
        fi
        [ -z "$prefixed" ] || watch_signals
        watch_holds
        watch_processes
        # A program loads most of its code at its start, and a short one would be over before the next slow tick.
        if ((ticks < QUICK_TICKS)); then nap; else nap "$SLOW_TICK_S"; fi
    done
    end_process_notes
    # This is reported first, because a rank that fails once the launcher is gone may fail for that reason.
    gone "$$" && ask_to_stop launcher
    report_failure
    # Give the program a moment to end by itself, so that ranks which all fail can all print why.
    for ((ticks = 0; ticks < 10; ticks++)); do
        program_ended || nap
    done
}

# Sets $status and notes it, if the program has ended or failed. After a failure, asks to stop the job.
# `failed` comes from a program that has called MPI_Abort or raised an exception, and now waits to be ended.
report_failure() {
    read -r status <"$scratch/failed" || read -r status <"$scratch/status" || return
    uncover_failure
    if [ "$status" = 134 ] && [ -e "$log.log" ]; then # MPICH's MPI_Abort, by SIGABRT: the program's own code is in the message
        nap && nap
        [[ $(tail -n 20 "$log.log") =~ application\ called\ MPI_Abort\([^,]*,\ (-?[0-9]+)\) ]] &&
            status=$((BASH_REMATCH[1] & 255 ? BASH_REMATCH[1] & 255 : 1))
    fi
    if [ -n "$prefixed" ] && [ ! -s "$scratch/failed" ]; then
        leave_failure_to_launcher
        return
    fi
    if [ "$status" = 0 ] && [ -e "$scratch/unfinalized" ]; then
        status=1
        note unfinalized=1
    fi
    note "program=$status"
    [ "$status" != 0 ] || return 0
    awaits_reports=release
    ask_to_stop program "$rank" "$status"
} 2>/dev/null
