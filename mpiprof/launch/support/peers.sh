# shellcheck shell=bash disable=SC2154,SC2034  # the files of the supervisor share their variables
# Keeps a rank there, as the launcher sees it, for as long as other ranks still write their reports.

BARRIER_S=120 # the longest wait while no other rank shows life

# Joins the folder through which this node's ranks share what they hear from the board.
join_node() {
    node_folder=${scratch%/*}/mpiprof.$UID.$node.${run##*/}
    if make_own_folder "$node_folder" && : >>"$node_folder/heard"; then
        : >"$node_folder/rank.$rank"
    else
        node_folder=''
    fi
} 2>/dev/null

# The last rank to leave removes the folder.
leave_node() {
    [ -n "$node_folder" ] || return 0
    rm -f "$node_folder/rank.$rank"
    set -- "$node_folder"/rank.*
    [ -e "$1" ] || rm -rf "$node_folder"
    node_folder=''
} 2>/dev/null

# Under srun --mpi=pmix, starts the process that keeps the program's connection to Slurm open. keeper.c says why.
start_keeper() {
    [[ $PMIX_NAMESPACE == slurm.pmix.* && -e $run/support/keeper.so ]] || return 0
    (
        unset LD_PRELOAD
        preload keeper.so
        [ -n "$LD_PRELOAD" ] && MPIPROF_KEEPS=$scratch exec sleep 0
    ) </dev/null >/dev/null 2>&1 &
    keeper=$!
    disown
    : >"$scratch/kept"
}

# await_peers ENTRY: wait for this entry of the board, for as long as any other rank shows life.
await_peers() {
    local since=$SECONDS patience_s
    until has_heard "$1" || has_heard script.ended || has_heard script.gone || gone "$$"; do
        patience_s=$BARRIER_S
        # Without the board, only this node's ranks are heard. The others get as long again as this rank has needed.
        is_cut_off && patience_s=$((2 * sign_pause_s + 1 + own_work_s))
        ((SECONDS - since < patience_s || SECONDS - last_news < patience_s)) || return
        # A rank of `mpiprof run` that has ended well no longer waits once it is told to end.
        [ "$1" = script.ended ] && [ -n "$caught$passed_signal" ] && return
        doze 0.05
        follow_board $((SECONDS - since))
        ((SECONDS - since < 3)) || doze 0.2
    done
}

# Returns once this rank may exit.
take_leave() {
    if [ "$awaits" = all.saved ]; then
        await_peers all.done
    elif [ -n "$prefixed" ] && [ -z "$has_failed" ] && [ "$status" = 0 ]; then
        await_end_of_step
    fi
    leave_node
    if [ -n "$keeper" ]; then
        # The keeper's end has Slurm kill the step. Until then, the other nodes hear the news and tidy up.
        [ "$awaits" != all.saved ] || doze $((LONGEST_LOOK_CS / 100))
        kill -KILL "$keeper"
    fi
    if [ -n "$was_stopped" ]; then
        has_heard stop.program && [ -n "$prefixed" ] && doze 1 # the launcher is to see the rank that failed first
        take_leave_of_hydra
    fi
} 2>/dev/null

# Tells MPICH's mpiexec that this rank is finished, or it would call a deliberate stop a BAD TERMINATION.
take_leave_of_hydra() {
    [[ -n $MPI_LOCALRANKID && $PMI_FD =~ ^[0-9]+$ ]] && ! gone "$$" || return 0
    echo cmd=finalize >&"$PMI_FD" && read -r -t 2 -u "$PMI_FD" _
}
