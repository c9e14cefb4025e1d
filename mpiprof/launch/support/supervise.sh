# shellcheck shell=bash disable=SC2154,SC2034  # rank.sh sets the variables, and the other files use the locals
# Keeps one rank's report, however the job ends.
#
#   launcher - on_each_rank . . . supervise - profiler - run_program - program
#
# Launchers kill the ranks' process groups without notice, so `supervise` is detached from `on_each_rank`. Slurm kills a
# whole step, detached or not, once any rank is gone. So the ranks of a job that stops pass two barriers:
#
#   all.saved   No program is ended before every profiler that can do so has written its report.
#   all.done    No rank exits before the other profilers have written theirs too, and the reports are exported.
#
# The parts talk through a scratch folder, and open no file descriptor by number, since any may be MPI's.
# Under `mpiprof run`, $prefixed is set. prefix.sh says what differs then.
# shellcheck source=collection.sh
source "$run/support/collection.sh"
# shellcheck source=common.sh
source "$run/support/common.sh"
# shellcheck source=debug.sh
source "$run/support/debug.sh"
# shellcheck source=entry.sh
source "$run/support/entry.sh"
# shellcheck source=failures.sh
source "$run/support/failures.sh"
# shellcheck source=peers.sh
source "$run/support/peers.sh"
# shellcheck source=prefix.sh
source "$run/support/prefix.sh"
# shellcheck source=processes.sh
source "$run/support/processes.sh"
# shellcheck source=profiler.sh
source "$run/support/profiler.sh"
# shellcheck source=program.sh
source "$run/support/program.sh"
# shellcheck source=reports.sh
source "$run/support/reports.sh"
# shellcheck source=scratch.sh
source "$run/support/scratch.sh"

QUICK_TICKS=5   # after the program's start, after it has loaded more code before MPI_Init, and after a hold
SLOW_START_S=30 # a job that stops waits so long for a profiler that is still starting

# Takes a rank through its whole life, and prints its exit status. The functions below share these local variables.
supervise() {
    local status='' profiler_group='' stopper='' stopper_deadline='' hold='' occupied='' gpu_failed='' restarted=''
    local starter='' collection='' collection_began='' caught='' passed_signal='' awaits='' keeper=''
    local next_room_look='' room_pause_s='' first_free_kb='' last_free_kb='' last_used_kb=''
    local profiler_tmp='' own_work_s=0
    local exiting_since='' oom_file='' oom_kills='' was_stopped='' has_failed='' held_connection=''
    local signal
    # shellcheck disable=SC2064
    for signal in HUP INT TERM; do
        trap "caught+=' $signal'" "$signal"
    done
    trap : PIPE USR1 USR2
    set -m
    echo "${BASHPID:-$(sh -c 'echo $PPID')}"
    note "supervisor=${BASHPID:-$$}"
    prepare_collection
    count_oom_kills
    start_keeper
    start_program
    watch_program
    local work_began=$SECONDS
    [ -z "$hold" ] || note held=
    finish_dumps
    [ -n "$status" ] || report_failure
    [ -n "$status" ] || note_stopped
    dump_flight_recorder
    save_report
    note_saved
    own_work_s=$((SECONDS - work_began))
    [ -z "$awaits" ] || await_peers "$awaits"
    end_processes
    [ -z "$profiler_group" ] || finish_profiler
    clean_up
    take_leave
    echo "$status" 2>/dev/null # on_each_rank may be gone
}

# Notes that the program still runs, and is to be ended because the job stops.
note_stopped() {
    note stopped=1
    status=143 was_stopped=1 awaits=all.saved
    [ -z "$prefixed" ] || explain_stop
}

note_saved() {
    [ -z "$saved" ] || return 0
    saved=1
    note saved=1
    make_mark "progress/saved.$rank"
}

note_done() {
    note_saved
    note done=1
    make_mark "progress/done.$rank"
    [ -z "$prefixed" ] || post program ended
}

# Waits for the last of the program's output, removes the scratch folder, and notes that the rank is done.
clean_up() {
    finish_copiers
    rm -rf "$scratch"
    note_done
}

# Returns once the program has ended or failed, or somebody has asked to stop the job.
watch_program() {
    local waiter ticks calm_ticks=0 is_initialised=''
    await_program || return
    note "pid=$pid"
    post program began
    start_process_notes
    until program_ended || program_failed; do
        if gone "$pid" && gone "$waiter"; then
            program_ended || note_unseen_end
            break
        fi
        follow_requests
        stop_requested && break
        mend_scratch
        watch_collection
        [ -z "$prefixed" ] || watch_signals
        if [ -z "$is_initialised" ] && [ -e "$scratch/initialised" ]; then
            is_initialised=1 calm_ticks=$QUICK_TICKS # the loading is over, and the ranks now wait for each other
        fi
        watch_holds
        watch_processes
        # A program that is loading code may load more, and a short one would be over before the next slow tick.
        if ((++calm_ticks < QUICK_TICKS)); then nap; else nap "$SLOW_TICK_S"; fi
    done
    end_process_notes
    [ -z "$occupied" ] || rm -f "$run/logs/board/held.$rank"
    # This is reported first, because a rank that fails once the launcher is gone may fail for that reason.
    watch_launcher
    report_failure
    # Give the program a moment to end by itself, so that ranks which all fail can all print why.
    for ((ticks = 0; ticks < 10; ticks++)); do
        program_ended || nap
    done
}

# Waits until the profiler has started the program, and sets $pid and $waiter. Fails if the program never starts.
await_program() {
    local stop_heard_at=''
    until [ -s "$scratch/pid" ]; do
        follow_requests
        if [ ! -p "$scratch/bell" ]; then
            ask_to_stop scratch "$rank"
            return 1
        fi
        profiler_ended && restart_profiler
        stop_requested && stop_heard_at=${stop_heard_at:-$SECONDS}
        if profiler_ended || ((SECONDS > ${stop_heard_at:-$SECONDS} + SLOW_START_S)); then
            [ -s "$scratch/pid" ] || ask_to_stop profiler "$rank"
            break
        fi
        nap
    done
    read -r pid <"$scratch/pid" && read -r waiter <"$scratch/waiter"
} 2>/dev/null

follow_requests() {
    # A window of a few seconds must open on all nodes at once.
    if [ "$collection" = waiting ]; then follow_board 8; else follow_board "$SECONDS"; fi
    watch_launcher
}

# Asks to stop the job if the launcher has killed on_each_rank, whose process is $$, or has told it to end.
watch_launcher() {
    if gone "$$" || [[ -n $caught && -z $prefixed ]]; then
        ask_to_stop launcher
    fi
}
