# shellcheck shell=bash disable=SC2154,SC2034  # rank.sh and supervise.sh set the variables
# The supervisor's part in holding a rank for a debugger, and in keeping its core dumps.

DUMP_STALL_S=120 # the longest that a dump may go without growing

# Copies the program's output to the rank's log and to the job's.
# With --on-exception wait it also watches for a GPU exception, of which the driver tells only in that output.
copy_output() {
    [ "$on_exception" = wait ] || exec tee -a "$log.log"
    exec tee -a "$log.log" >(grep -ao --line-buffered 'WAITS_ON_EXCEPTION is set.*(PID [0-9]*' >>"$scratch/gpu")
}

# Notices that a hold has begun or ended, and ends a hold that has reached --hold-limit.
# A rank is held for as long as the file `held` is in its scratch folder. The file has the reason and the pid.
watch_holds() {
    local line='' debugger
    [ -e "$scratch/held" ] || [ -n "$hold$occupied" ] || [ -s "$scratch/gpu" ] || [ -e "$scratch/debugger" ] || return 0
    calm_ticks=0 # the user's next command relies on the notes
    if [ -s "$scratch/gpu" ] && [ -z "$gpu_failed" ] && read -r line <"$scratch/gpu"; then
        gpu_failed=1 && note gpu_exception=1
        : >"$scratch/failure.${line##* }"
        echo "gpu ${line##* }" >"$scratch/held"
    fi
    read -r line <"$scratch/held" || line=''
    [ "$line" = "$hold" ] || announce_hold "$line"
    read -r debugger <"$scratch/debugger" && ! gone "$debugger" || debugger=''
    if [ -n "$hold" ] && [ -z "$debugger" ] && ((SECONDS >= hold_ends)); then
        say "rank $rank has been held for $hold_s s, which is the limit (--hold-limit). It goes on."
        : >"$scratch/expired" # or a breakpoint in a loop would have no limit
        rm -f "$scratch/held"
    fi
    # Tell job.sh of a hold or a debugger, because the clock of --timeout does not run meanwhile.
    if [ -n "$hold$debugger" ] && [ -z "$occupied" ]; then
        occupied=1 && make_mark "board/held.$rank"
    elif [ -z "$hold$debugger" ] && [ -n "$occupied" ]; then
        occupied='' && rm -f "$run/logs/board/held.$rank"
    fi
} 2>/dev/null

# announce_hold HOLD: note the new content of `held`, and tell the user how to attach. An empty HOLD is a release.
announce_hold() {
    local reason process why
    # After a GPU exception the driver would wait for ever, so the end of that hold fails the rank.
    [[ $hold == gpu* ]] && echo 1 >"$scratch/failed"
    hold=$1 hold_ends=$((SECONDS + hold_s))
    read -r reason process _ <<<"$hold"
    note "held=${hold:+$reason $process}"
    case $reason in
    '') return ;;
    start) why='at start-up' ;;
    breakpoint) why='at a breakpoint' ;;
    exception) why='after a Python exception' ;;
    gpu) why='after a GPU exception' ;;
    *) why="after $reason" ;;
    esac
    say "rank $rank on $node (pid $process) is held $why." \
        "It waits for $hold_s s. In another terminal:" \
        "$(printf '  mpiprof attach %q --rank %s' "${run#"$PWD"/}" "$rank")"
}

# Corrects $status where the program's exit status does not tell what happened.
uncover_failure() {
    local signal in_mpi
    if [ -n "$gpu_failed" ]; then
        status=1 # the driver kills the process when cuda-gdb detaches
    elif [ -e "$run/$name.$rank.nvcudmp" ] && ! has_heard stop.dump; then
        note gpu_exception=1
        ((status)) || status=1
    elif [ "$status" = 0 ] && read -r _ signal in_mpi _ <"$scratch/crashed" && [ "$in_mpi" = 1 ]; then
        status=$((128 + signal)) # a wrapper script has swallowed it, and the other ranks would wait for ever
    fi
}

# allow_dumps yes|no: send GPU dumps to the run folder, and allow or forbid the CPU core.
# This runs in the shell that becomes the program.
allow_dumps() {
    local folder=$run
    # The driver reads a % as a pattern, and has no way to escape one.
    [[ $folder == *%* ]] && ln -s "$run" "$scratch/run" && folder=$scratch/run
    export CUDA_COREDUMP_FILE=$folder/$name.$rank.nvcudmp CUDA_COREDUMP_PIPE=$scratch/dump
    if [ "$1" = yes ]; then
        ulimit -S -c hard
        mkdir "$run/logs/core.$rank" && ln -s "$run/logs/core.$rank" "$scratch/core"
    else
        ulimit -S -c 0
    fi
}

# With --on-exception core, waits while the rank's dumps grow. After `cores --now`, first has the GPU dumped.
finish_dumps() {
    [ "$on_exception" = core ] || return 0
    local size last_size=''
    if has_heard stop.dump && [ -p "$scratch/dump" ]; then
        echo 1 1<>"$scratch/dump"
        wait_until 10 gpu_dump_started
    fi
    until wait_until "$DUMP_STALL_S" dumps_are_written; do
        size=$(du -sk "$run/$name.$rank.nvcudmp" "$run/logs/core.$rank" 2>/dev/null)
        [ "$size" != "$last_size" ] || { note dump_cut=1 && break; }
        last_size=$size
    done
    collect_core
}

gpu_dump_started() {
    [ -e "$run/$name.$rank.nvcudmp" ] || grep -aq 'Starting GPU coredump' "$log.log"
}

# Succeeds once no process of this rank is writing a dump, or is about to.
dumps_are_written() {
    local process
    if read -r process _ <"$scratch/crashed"; then
        gone "$process"
        return
    fi
    program_ended && return
    for process in $(processes_with MPIPROF_SCRATCH); do
        grep -q '^CoreDumping:.1' "/proc/$process/status" && return 1
        [ -z "$(find "/proc/$process/fd" -lname '*.nvcudmp')" ] || return 1
    done
    gpu_dump_started || return 0
    # Where the CPU core is wanted, the driver goes on to abort the process.
    [ -e "$run/$name.$rank.nvcudmp" ] && [ ! -e "$scratch/core" ]
} 2>/dev/null

# Brings the CPU core into the run folder, and notes the facts that would explain its absence.
collect_core() {
    local process=$pid executable pattern file
    read -r process _ _ executable <"$scratch/crashed" && note "crashed=$process" && note "executable=$executable"
    read -r pattern </proc/sys/kernel/core_pattern
    note "core_pattern=$pattern"
    note "core_limit=$(ulimit -H -c)"
    [ -e "$scratch/core" ] || return 0
    file=$(find "$run/logs/core.$rank" -type f | head -n 1)
    if [ -z "$file" ] && [[ $pattern != \|* ]]; then
        # Elsewhere, only the pid in its name shows a core to be this rank's.
        [[ $pattern != *%p* && $(</proc/sys/kernel/core_uses_pid) == 1 ]] && pattern+=.%p
        [[ $pattern == *%p* ]] && pattern=${pattern//%p/${process:-$pid}} &&
            file=$(compgen -G "${pattern//%?/*}" | grep -E "(^|[^0-9])${process:-$pid}([^0-9]|$)" | head -n 1)
        [[ -O $file && $file -nt $scratch/pid ]] || file=''
    fi
    if [ -n "$file" ]; then
        (mv -- "$file" "$run/$name.$rank.core"; : >"$scratch/moved") &
        wait_until "$REPORT_S" test -e "$scratch/moved"
    fi
    rmdir "$run/logs/core.$rank"
} 2>/dev/null

# Has a PyTorch program that still runs dump its flight recorder. inrank/flight_recorder.py then removes the pipe.
dump_flight_recorder() {
    [ -p "$scratch/flight" ] && ! program_ended || return 0
    echo stop 1<>"$scratch/flight"
    wait_until 3 test ! -p "$scratch/flight"
}
