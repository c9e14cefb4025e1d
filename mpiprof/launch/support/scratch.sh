# shellcheck shell=bash disable=SC2154,SC2034,SC2119,SC2120  # rank.sh and supervise.sh set the variables
# A rank's scratch folder and status file, and how its supervisor waits.
#
# The parts of a rank talk through a scratch folder on the node. These files are in it:
#
#   pid, waiter          the process ids of the program and of run_program
#   status               the program's exit status. Until then it has an empty line, to hold room on a disk that fills
#   failed, unfinalized  from the program: it has failed and waits to be ended; it did not call MPI_Finalize
#   initialised          from the PMPI library: MPI_Init has returned; likewise `finalising` for MPI_Finalize's start
#   exiting              from a Python program: it is on its way out with this status
#   kept, connected      see keeper.c, which runs if `kept` is there
#   profiler.log         a copy of the profiler's messages, which does not depend on the run folder
#   profiler             the profiler's exit status; likewise `starter`, `stopper` and `after` for its other steps
#   output, stdout       pipes for the program's output; `copier` has the process ids of their readers
#   bell                 a pipe that wakes the supervisor
#   flight, steps        from a PyTorch program: see inrank/flight_recorder.py and inrank/step_capture.py
#   paused               see collection.sh
#   begun, abandoned     see restart_profiler
#   command              see prefix.sh

LEAST_FREE_KB=65536
TICK_S=0.1
SLOW_TICK_S=0.5 # while the program runs. The supervisor shares its core, and each tick makes all other ranks wait
((BASH_VERSINFO[0] >= 4)) || TICK_S=1 SLOW_TICK_S=1

# note FIELD=VALUE: add a line to this rank's status file.
note() {
    echo "$1" >>"$log.status"
} 2>/dev/null

# nap [SECONDS]: sleep for a tick without starting a process. `ring` ends the sleep early.
nap() {
    if [ -p "$scratch/bell" ] && [ -w "$scratch/bell" ]; then
        read -r -t "${1:-$TICK_S}" _ <>"$scratch/bell"
    else
        doze "${1:-$TICK_S}"
    fi
    return 0
} 2>/dev/null

ring() {
    [ ! -p "$scratch/bell" ] || echo 1<>"$scratch/bell"
} 2>/dev/null

# wait_until SECONDS CONDITION...: wait until the condition succeeds, and fail if the time runs out first.
# Meanwhile, show the other ranks that this one is still at work.
wait_until() {
    local deadline=$((SECONDS + $1 + 1))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        show_life
        nap
    done
}

# Prints the first lines of the rank's status file.
describe_node() {
    echo "host=$node"
    [ -z "$SLURMD_NODENAME" ] || echo "slurm_job=$SLURM_JOB_ID"
    sed -n 's/^Cpus_allowed_list:/cpus=/p' /proc/self/status
    sed 's/^/cpu_max=/' /sys/fs/cgroup/cpu.max
    return 0
}

# measure_room FOLDER: set $free_kb to the free space there, or to nothing.
measure_room() {
    free_kb=''
    { read -r _ && read -r _ _ _ free_kb _; } <<<"$(exec df -Pk -- "$1" 2>/dev/null)"
    return 0
}

# Makes the scratch folder in the first temporary folder that has room, and sets $scratch.
make_scratch() {
    local parent free_kb
    for parent in "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm; do
        measure_room "$parent"
        ((${free_kb:-0} >= LEAST_FREE_KB)) || continue
        scratch=$(mktemp -d -- "$parent/mpiprof.XXXXXX" 2>/dev/null) || continue
        if mkfifo "$scratch"/{bell,output,stdout} && echo >"$scratch/status"; then
            [ "$parent" = "${TMPDIR:-/tmp}" ] || note "scratch=$parent"
            scratch=$(cd "$scratch" && pwd)
            return
        fi
        rm -rf "$scratch"
    done
    return 1
}

# make_own_folder PATH: make a folder whose name others can guess. Fails unless it is then this user's own.
make_own_folder() {
    # shellcheck disable=SC2174
    mkdir -p -m 700 -- "$1" 2>/dev/null
    [[ -d $1 && -O $1 && ! -L $1 ]]
}

# Makes the scratch folder again if somebody has emptied TMPDIR.
mend_scratch() {
    [ ! -p "$scratch/bell" ] && [ "$scratch_is_lost" != for-good ] || return 0
    scratch_is_lost=for-good
    make_own_folder "$scratch" && mkfifo "$scratch/bell" && echo "$pid" >"$scratch/pid" || return 0
    scratch_is_lost=mended
    join_node
} 2>/dev/null

# processes_with VARIABLE: print the processes in whose environment this variable names this rank's scratch folder.
processes_with() {
    grep -lzxsF "$1=$scratch" /proc/[0-9]*/environ | cut -d/ -f3
}
