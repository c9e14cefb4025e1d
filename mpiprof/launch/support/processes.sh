# shellcheck shell=bash disable=SC2154,SC2034  # supervise.sh sets the variables
# Notes where a rank's processes have loaded their code, which turns sampled addresses into lines, and how long they
# have waited for a core. The supervisor looks from outside, so the notes survive a crash and need no compiler.
# The supervisor shares the rank's core, so a look starts no process unless more code has been loaded.

MOST_PROCESSES=16 # the program, its wrappers and the first of its children
RARE_LOOK_S=3     # the pause between MPI_Init and MPI_Finalize, where each look makes all other ranks wait
LOADING_S=10      # a program loads most of its code within so long

start_process_notes() {
    watched_pids=() loaded_kb=() preempted_ns=() next_look_s=0
    [ -n "$notes_processes" ] && profiled || notes_processes=''
    [ -z "$notes_processes" ] || : >>"$log.processes"
}

# Called at each tick of the supervisor.
watch_processes() {
    [ -n "$notes_processes" ] || return 0
    ((SECONDS >= next_look_s)) || [ -e "$scratch/finalising" ] || return 0
    [ -z "$is_initialised" ] || next_look_s=$((SECONDS + RARE_LOOK_S))
    local process waited
    find_processes
    for process in "${watched_pids[@]}"; do
        has_loaded_more "$process" && note_code "$process"
        read -r _ waited _ <"/proc/$process/schedstat" && preempted_ns[process]=$waited
    done
} 2>/dev/null

end_process_notes() {
    [ -n "$notes_processes" ] || return 0
    local process
    for process in "${!preempted_ns[@]}"; do
        echo "preempted $process ${preempted_ns[process]}"
    done >>"$log.processes"
}

# The program and its descendants, the nearest first.
find_processes() {
    local next children
    watched_pids=("$pid")
    for ((next = 0; next < ${#watched_pids[@]} && ${#watched_pids[@]} < MOST_PROCESSES; next++)); do
        children=()
        read -r -a children <"/proc/${watched_pids[next]}/task/${watched_pids[next]}/children"
        watched_pids+=("${children[@]}")
    done
    watched_pids=("${watched_pids[@]:0:MOST_PROCESSES}")
}

# Whether a process's code has changed its size since the last look, as it does by exec and dlopen.
has_loaded_more() {
    local facts pattern='VmExe:[^0-9]*([0-9]+)[^0-9]*([0-9]+)' # VmLib comes next
    read -r -d '' facts <"/proc/$1/status"
    [[ $facts =~ $pattern && ${loaded_kb[$1]} != "${BASH_REMATCH[*]:1}" ]] || return
    loaded_kb[$1]=${BASH_REMATCH[*]:1}
}

# Add the mappings of code that are new, after the size and time of their files.
note_code() {
    local mappings line files=()
    mappings=$(awk -v process="$1" '
        FILENAME == ARGV[1] { noted[$0]; next }
        $2 ~ /x/ && $6 ~ /^\// { $0 = "map " process " " $0; if (!($0 in noted)) print }
    ' "$log.processes" "/proc/$1/maps")
    [ -n "$mappings" ] || return
    # A script that starts one process after another must not keep the ticks quick for ever.
    ((SECONDS > LOADING_S)) || [ -n "$is_initialised" ] || calm_ticks=0
    while read -r _ _ _ _ _ _ _ line; do
        files+=("$line")
    done <<<"$mappings"
    {
        stat -L -c 'file %s %Y %n' -- "${files[@]}"
        echo "$mappings"
    } >>"$log.processes"
}
