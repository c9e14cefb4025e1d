# shellcheck shell=bash disable=SC2154,SC2034  # job.sh sets the variables
# Watches the ranks of `mpiprof run`, as launch.sh watches those of `submit`. It runs once, beside the first rank.
# shellcheck source=launch.sh
source "$run/support/launch.sh"

LATE_START_S=15 # a rank that has not started by then is taken to have no prefix

# Returns once all ranks are done. Fails if the first rank is long gone and others still run.
watch_step() {
    local last_look='' first_done_at=''
    prefixed=1 launcher=$first_pid
    until launcher_ended; do
        if ((SECONDS < 2)) || [ -n "$first_done_at" ]; then doze 0.05; else doze 0.2; fi
        follow_job
        answer_ranks
        watch_timeout $$
        # The program may have its own plans for the time limit, so only the collection ends.
        has_heard collection-stop.time-limit || ! time_limit_is_near || post collection-stop time-limit
        # Listing all ranks' progress is costly, so that waits until some rank is done.
        has_heard program.ended || continue
        first_done_at=${first_done_at:-$SECONDS}
        follow_board $((SECONDS - first_done_at))
        [ "$looked_cs" != "$last_look" ] && step_is_done && return
        last_look=$looked_cs
    done
    read_board
    answer_ranks
    wait_for_ranks "done"
}

step_is_done() {
    all_ranks_are "done" || return
    set -- "$run"/logs/progress/started.*
    (($# >= ranks || SECONDS >= LATE_START_S))
}

# Tells the ranks that wait for the others' reports when those are written.
answer_ranks() {
    if stop_requested; then
        has_heard all.done || see_ranks_out
    elif has_heard collection-stop.program || has_heard collection-stop.signal; then
        has_heard all.collected && return
        wait_for_ranks saved
        post all collected
    fi
}

# Prints the exit status of the first rank that failed, or else that of the job.
step_status() {
    if [[ $heard =~ \ collection-stop\.program\.[0-9]+\.([0-9]+) ]]; then
        echo "${BASH_REMATCH[1]}"
    else
        exit_status 0
        echo $?
    fi
}

# Removes the file by which the ranks have found this folder.
# After a failure, or once the ranks have begun another run, the slower ranks still need it: see claims.py.
drop_claim() {
    [ -z "$claim" ] || [ "$(step_status)" != 0 ] || [ -e "$next_claim" ] || rm -f -- "$claim"
}
