# shellcheck shell=bash disable=SC2154,SC2034  # the rank's script and supervise.sh share the variables
# What differs for a rank under `mpiprof run`, where the launcher is the user's own.
#
# The launcher and the program must see each other as they would without mpiprof. So the program gets the launcher's
# own streams and signals, and the launcher gets the program's exit status. A rank that fails does not end the others:
# it has all reports written and then exits, and the launcher decides what follows.

# on_prefixed_rank COMMAND...: what `mpiprof run` becomes.
on_prefixed_rank() {
    local status feeder=''
    program_words=("$@")
    if [ -t 0 ]; then
        # The program has a process group of its own, which may not read from the terminal.
        exec < <(exec cat)
        feeder=$!
    fi
    exec {launchers_stdin}<&0 {launchers_stdout}>&1 {launchers_stderr}>&2 </dev/null
    on_each_rank
    status=$?
    [ -z "$feeder" ] || kill "$feeder" 2>/dev/null
    [ -n "$scratch" ] || echo "mpiprof: rank $MPIPROF_RANK cannot start. See: mpiprof status $run" >&2
    exit_like_the_program "$status"
}

# Hands the command on to run_program, which a profiler starts in a new shell, and passes more signals on.
begin_prefixed_rank() {
    local signal
    declare -p program_words users_variables launchers_stdin launchers_stdout launchers_stderr >"$scratch/command"
    # shellcheck disable=SC2064
    for signal in ALRM CONT QUIT TSTP URG WINCH XCPU; do
        trap "pass_on $signal" "$signal"
    done
}

# In the shell that becomes the program: take the launcher's streams, and close the copies that carried them here.
take_launchers_streams() {
    exec <&"$launchers_stdin" >&"$launchers_stdout" 2>&"$launchers_stderr"
    exec {launchers_stdin}<&- {launchers_stdout}>&- {launchers_stderr}>&-
}

# Passes on the signals that may end the program. SIGKILL usually follows, so all ranks write their reports at once.
# A program that handles the signal gets it without delay. Any other gets it once its report is safe.
watch_signals() {
    local signal
    [ -n "$caught" ] || return 0
    ask_all_ranks stop signal
    start_or_end_collection
    for signal in $caught; do
        stopper_runs && ! data_are_lost && ! handles_signal "$signal" && continue
        caught=${caught/" $signal"/}
        passed_signal=$(kill -l "$signal")
        kill -s "$signal" -- "-$pid" 2>/dev/null
    done
}

handles_signal() {
    local facts pattern='SigCgt:[[:space:]]*[0-9a-f]*([0-9a-f]{4})'
    read -r -d '' facts <"/proc/$pid/status"
    [[ $facts =~ $pattern ]] && ((16#${BASH_REMATCH[1]} >> ($(kill -l "$1") - 1) & 1))
} 2>/dev/null

# leave_failure_to_launcher [STATUS]: have all reports written, but end no program. This rank then exits first.
leave_failure_to_launcher() {
    (($# == 0)) || ask_all_ranks stop program "$rank" "$1"
    has_failed=1
    ! declare -F profiler >/dev/null || awaits=all.collected
}

# Gives a rank that mpiprof ends the status of the whole job, such as MPI_Abort's code. The first rank also says why.
explain_stop() {
    local reason=''
    exit_status 143
    status=$?
    [[ $heard =~ \ stop\.([a-z-]+) ]] && reason=${BASH_REMATCH[1]}
    [[ $rank == "$first_rank" && $reason != program && $reason != launcher ]] || return 0
    say "the run is stopped ($reason). $(printf 'See: mpiprof status %q' "${run#"$PWD"/}")"
    [ "$reason" != profiler ] || grep -m 1 . "$scratch/profiler.log" >&"$launchers_stderr"
}

# Waits for the other ranks. Slurm's WaitTime would kill those that still write their reports, once any rank has exited.
# After a missing MPI_Finalize this is left out, since the others may hang until the launcher sees this rank exit.
await_end_of_step() {
    local BARRIER_S=$((BARRIER_S + ${timeout_s:-0}))
    await_peers script.ended
}

# exit_like_the_program STATUS. Launchers tell a rank that a signal has killed from one that has exited.
exit_like_the_program() {
    local signal=''
    (($1 > 128)) && signal=$(kill -l "$1" 2>/dev/null)
    case $signal in
    ABRT | ALRM | BUS | FPE | HUP | ILL | INT | KILL | PIPE | SEGV | TERM | USR1 | USR2 | XCPU | XFSZ)
        ulimit -S -c 0
        trap - "$signal" 2>/dev/null
        kill -s "$signal" $$
        ;;
    esac
    exit "$1"
}
