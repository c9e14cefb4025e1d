# shellcheck shell=bash disable=SC2154,SC2034  # rank.sh and supervise.sh set the variables
# Runs a rank's profiler, and sees to it that the report is written. The tool's template defines `profiler` and its kin.

REPORT_S=1800 # the longest that a profiler may take to write

# in_background NAME COMMAND...: start a step of the profiler. Its exit status goes to $scratch/NAME.
# tee goes on if it cannot write to one of its files, so a step needs neither the run folder nor the scratch folder.
in_background() {
    (
        TMPDIR=$profiler_tmp MPIPROF_PROFILER=$scratch "${@:2}" > >(
            trap '' HUP INT TERM USR1 USR2
            exec tee -a "$log.profiler.log" "$scratch/profiler.log" >/dev/null 2>&1
        ) 2>&1
        echo $? >"$scratch/$1"
        ring
    ) 2>/dev/null &
    disown # or bash reports on it in the log
}

# step_ended NAME PID: succeed if this step of the profiler has ended, even if it could not write its status.
step_ended() {
    [ -s "$scratch/$1" ] || gone "$2"
}

profiler_ended() {
    [ -n "$profiler_group" ] && step_ended profiler "$profiler_group"
}

stopper_runs() {
    [ -n "$stopper" ] && ! step_ended stopper "$stopper"
}

# await_step NAME PID [SECONDS]: wait for a step that writes a report, and kill it if that takes too long.
await_step() {
    wait_until "${3:-$REPORT_S}" step_ended_or_is_lost "$1" "$2"
    # nsys waits for ever once its data are gone. A profiler that writes straight into the run folder may yet finish.
    local last_chance_s=120
    can_stop_profiler && last_chance_s=5
    step_ended "$1" "$2" || wait_until "$last_chance_s" step_ended "$1" "$2" || kill -KILL -- "-$2"
}

step_ended_or_is_lost() {
    mend_scratch
    step_ended "$@" || data_are_lost
}

# Succeeds if somebody has emptied the profiler's TMPDIR.
data_are_lost() {
    [ ! -e "$profiler_tmp/${scratch##*/}" ]
}

# Sets $profiler_tmp, the profiler's TMPDIR, to a folder for this user and this version of the profiler.
# An nsys that starts deletes the live data of other versions in its TMPDIR. Yet the ranks cannot each have their own
# TMPDIR, since nsys 2023.1 keeps a lock there.
choose_profiler_tmp() {
    profiler_tmp=${scratch%/*}/mpiprof-$UID-$(profiler_version | cksum | cut -d' ' -f1)
    make_own_folder "$profiler_tmp" || profiler_tmp=$scratch
    : >"$profiler_tmp/${scratch##*/}" # for data_are_lost
}

# describe_build PROGRAM: print what tells this build from others. Asking the program would delay each rank's start.
describe_build() {
    local path first_bytes
    path=$(command -v "$1") && read -r -n 2 first_bytes <"$path"
    if [ "$first_bytes" = '#!' ]; then
        "$1" --version # a script may choose among several
    else
        stat -L -c '%s %Y' -- "$path"
    fi
}

# without_idle_cuda NSYS ARGUMENT...: run nsys, but trace no CUDA where there is no GPU. It would still cost over 1%.
without_idle_cuda() {
    may_have_gpu || set -- "${@/#--trace=cuda,/--trace=}"
    "$@"
}

# Fails only if this node surely has no GPU of NVIDIA's. Its device files may be made only when CUDA is first used.
may_have_gpu() {
    local sign
    for sign in /dev/nvidia* /dev/nvgpu* /dev/nvhost* /dev/dxg /proc/driver/nvidia; do
        [ ! -e "$sign" ] || return 0
    done
    [ -n "$CUDA_VISIBLE_DEVICES" ] || grep -qs 0x10de /sys/bus/pci/devices/*/vendor
}

# Starts the program in the background, under the profiler if this rank has one.
start_program() {
    if declare -F profiler >/dev/null && profiled; then
        choose_profiler_tmp
        in_background profiler profiler bash "$rank_script" run_program "$scratch" "$(umask)" ${TMPDIR+"$TMPDIR"}
        profiler_group=$!
    else
        run_program "$scratch" "$(umask)" ${TMPDIR+"$TMPDIR"} &
    fi
}

# Starts the profiler again, at most twice, if it failed before the program began.
# Now and then nsys loses its agent as it starts. The other ranks wait in MPI_Init, so another try loses nothing.
restart_profiler() {
    [ "$restarted" != -again-again ] && ! stop_requested || return
    nap # for the last of its messages
    grep -qE '^(End of file|Broken pipe|Connection (reset|refused|to Agent lost)|Agent launcher failed)' \
        "$scratch/profiler.log" || return
    restarted+=-again # ends the session's name, since the old one may stay taken
    # Each side marks and then looks for the other's mark, so the program cannot start twice.
    : >"$scratch/abandoned"
    [ ! -e "$scratch/begun" ] || return
    wait_until 5 kill_profiler || return
    rm "$scratch"/{abandoned,profiler}
    echo "mpiprof: starting the profiler again." >&2
    start_program
}

# Waits until the profiler has written its report. If the program still runs, the profiler is told to stop first.
save_report() {
    [ -n "$profiler_group" ] || return
    if [ -z "$stopper" ] && [ -n "$pid" ] && ! program_ended; then
        start_stopper
    fi
    if [ -n "$stopper" ]; then
        await_step stopper "$stopper"
    elif program_ended; then
        await_step profiler "$profiler_group"
    fi
}

# Has the profiler write its report, in the background. Sets $stopper to the process group that does that.
start_stopper() {
    [ -z "$starter" ] || wait_until 60 step_ended starter "$starter" # a collection that is starting cannot be stopped
    in_background stopper stop_profiler
    stopper=$! stopper_deadline=$((SECONDS + REPORT_S))
}

# Waits for the profiler to exit, has its report exported, and ends what is left of the profiler.
finish_profiler() {
    local status
    if [ -n "$pid" ] && ! can_stop_profiler; then
        await_step profiler "$profiler_group" # it writes its report only now that the program has ended
    else
        await_step profiler "$profiler_group" 60
    fi
    data_are_lost && note tmpdir_lost=1
    read -r status 2>/dev/null <"$scratch/profiler" || status=''
    note "profiler=${status:-137}"
    in_background after after_profiler
    await_step after $!
    protect_reports
    rm -f "$profiler_tmp/${scratch##*/}"
    # nsys's agent is a daemon, which stays if nsys has failed.
    wait_until 3 profiler_gone || wait_until 3 kill_profiler
}

# Kills the profiler's processes. Repeat this until it succeeds: a process may start another just before it is killed.
kill_profiler() {
    # shellcheck disable=SC2046
    kill -KILL $(processes_with MPIPROF_PROFILER) 2>/dev/null
    profiler_gone
}

profiler_gone() {
    [ -z "$(processes_with MPIPROF_PROFILER)" ]
}
