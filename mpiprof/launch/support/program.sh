# shellcheck shell=bash disable=SC2154,SC2034  # the files of the supervisor share their variables
# Starts a rank's program, carries its output, and ends what is left of it.

LINGER_S=3 # for processes that the program leaves behind

# run_program SCRATCH UMASK [TMPDIR]: run the program, and write its process id and exit status to the scratch folder.
# The program gets the user's umask and TMPDIR back: nsys changes the umask, and was given another TMPDIR.
run_program() {
    scratch=$1 rank=$MPIPROF_RANK
    : >"$scratch/begun"
    [ ! -e "$scratch/abandoned" ] || return 4
    umask "$2"
    if (($# > 2)); then export TMPDIR=$3; else unset TMPDIR; fi
    unset MPIPROF_PROFILER
    trap : HUP INT TERM USR1 USR2
    # On a fatal error MPICH would ask to be killed, and run on until it is. With this, MPICH ends itself.
    if [ -z "$prefixed" ] || declare -F profiler >/dev/null; then
        export MPIR_CVAR_COREDUMP_ON_ABORT=${MPIR_CVAR_COREDUMP_ON_ABORT-1}
    fi
    set -m
    (
        export MPIPROF_SCRATCH=$scratch
        # shellcheck disable=SC1091
        [ -z "$prefixed" ] || { source "$scratch/command" && take_launchers_streams; }
        [ ! -e "$scratch/kept" ] || preload_first keeper.so
        connect_output
        program
    ) &
    local child=$! status
    echo "${BASHPID:-$$}" >"$scratch/waiter"
    echo "$child" >"$scratch/pid"
    until wait "$child"; status=$?; gone "$child"; do :; done
    [ -d "$scratch" ] || make_own_folder "$scratch"
    echo "$status" 1<>"$scratch/status"
    ring
    return "$status"
}

# preload LIBRARY...: add those of these libraries in support/ that exist to LD_PRELOAD.
preload() {
    local library folder=$run/support
    # LD_PRELOAD cannot hold a space.
    [[ $folder == *' '* ]] && ln -sfn "$folder" "$scratch/support" && folder=$scratch/support
    for library; do
        [[ -e $folder/$library && $folder != *' '* ]] && export LD_PRELOAD=${LD_PRELOAD:+$LD_PRELOAD:}$folder/$library
    done
}

# preload_first LIBRARY: preload a library before those of the tool and of the user.
preload_first() {
    local others=$LD_PRELOAD
    LD_PRELOAD=
    preload "$1"
    # AddressSanitizer refuses to start unless it is the first library. This one wraps nothing that it needs.
    [ -z "$LD_PRELOAD" ] || export ASAN_OPTIONS=verify_asan_link_order=0${ASAN_OPTIONS:+:$ASAN_OPTIONS}
    LD_PRELOAD=$LD_PRELOAD${LD_PRELOAD:+${others:+:}}$others
}

# stop_preloading LIBRARY: take a library of support/ out of LD_PRELOAD.
stop_preloading() {
    drop_from_preload "$run/support/$1"
    drop_from_preload "$scratch/support/$1"
}

drop_from_preload() {
    local list=:$LD_PRELOAD:
    list=${list/":$1:"/:}
    list=${list#:}
    LD_PRELOAD=${list%:}
}

# Takes nsys's wrappers of MPI out of LD_PRELOAD, since they fit only one family of MPI.
# The PMPI library then loads those that fit, in the process that turns out to use MPI.
defer_nsys_wrappers() {
    [[ $LD_PRELOAD == *libmpi_recorder.so* ]] || return 0
    [[ $LD_PRELOAD =~ ([^:]*)/libToolsInjection(OpenMPI|MPICH)[^:/]*\.so ]] || return 0
    export MPIPROF_NSYS_LIBRARIES=${BASH_REMATCH[1]}
    drop_from_preload "${BASH_REMATCH[0]}"
}

# Starts the processes that copy the program's output to the rank's log and on to the launcher. $output_mode is one of:
#
#   merged   both streams go to the launcher's standard output
#   split    each stream goes to its own
#   direct   nothing is copied: the program has the launcher's own descriptors
start_copiers() {
    (
        set -m
        case $output_mode in
        merged) start_copier output ;;
        split) start_copier output >&2 && start_copier stdout ;;
        esac
    )
    [ ! -e "$scratch/copier" ] || copiers=$(<"$scratch/copier")
}

start_copier() {
    (trap '' HUP INT PIPE TERM && copy_output <"$scratch/$1") &
    echo "$!.$1" >>"$scratch/copier"
}

# Gives this shell, which is about to become the program, its output streams.
connect_output() {
    case $output_mode in
    merged) exec >"$scratch/output" 2>&1 ;;
    split) exec >"$scratch/stdout" 2>"$scratch/output" ;;
    esac
}

# Waits for the last of the program's output.
finish_copiers() {
    local copier
    for copier in $copiers; do
        [ ! -p "$scratch/${copier#*.}" ] || : <>"$scratch/${copier#*.}" # in case that the program never opened it
        wait_until 15 gone "${copier%.*}" || kill -KILL "${copier%.*}"
    done
}

# say LINE...: print among the program's output.
say() {
    if [ "$output_mode" = direct ]; then
        printf '%s\n' "mpiprof: $1" "${@:2}" >&"$launchers_stderr"
    elif [ -p "$scratch/output" ]; then
        printf '%s\n' "mpiprof: $1" "${@:2}" 1<>"$scratch/output" # opened both ways, so that opening it cannot block
    fi
}

# pass_on SIGNAL: send the signal to the program.
pass_on() {
    kill -s "$1" "$(<"$scratch/pid")"
} 2>/dev/null

program_ended() {
    local line
    read -r line <"$scratch/status" && [ -n "$line" ]
} 2>/dev/null

# Prints what still runs of the program: its process group, and whatever has left the group but kept the environment.
leftovers() {
    kill -0 -- "-$pid" && echo "-$pid"
    processes_with MPIPROF_SCRATCH
}

none_left() {
    [ -z "$(leftovers)" ]
}

# Ends the program and whatever it has left running.
end_processes() {
    local signal
    [ -n "$pid" ] || read -r pid <"$scratch/pid" || return
    if program_ended; then
        wait_until "$LINGER_S" none_left && return
        note leftovers=1
    fi
    for signal in TERM KILL; do
        # shellcheck disable=SC2046
        kill -s "$signal" -- $(leftovers)
        wait_until 5 none_left && return
    done
} 2>/dev/null
