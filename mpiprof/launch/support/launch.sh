# shellcheck shell=bash disable=SC2154,SC2034  # job.sh sets the variables
# Runs the launcher for job.sh, and returns once every rank has written its report.
# shellcheck source=common.sh
source "$run/support/common.sh"
# shellcheck source=time_limits.sh
source "$run/support/time_limits.sh"
# shellcheck source=merging.sh
source "$run/support/merging.sh"

IFS=$' \t\n' && set +f # whatever a site's set-up lines did

SYMBOLS_S=120 # the longest that the allocation is kept to look up the sampled code
HURRIED_SYMBOLS_S=5
SHORT_JOB_S=20
SILENT_S=60           # ranks that show no life for so long are not waited for
ORPHANS_SILENT_S=15   # the same once the launcher is gone, which has most likely killed them
UNSEEN_REPORTS_S=300  # what ranks get for their reports where the run folder cannot show their progress

# Notes in logs/job.status that the script has got past its set-up.
start_job() {
    # Keep only the user's variables that these scripts may overwrite, because their values are written to rank.sh.
    local pair at_risk=()
    for pair in "${users_variables[@]}"; do
        grep -qwF -e "${pair%%=*}" "$run"/support/*.sh && at_risk+=("$pair")
    done
    users_variables=("${at_risk[@]}")
    launcher='' logged=' '
    # The defaults of what job.sh may set after this. The user may have exported variables of the same names.
    output_mode=merged notes_processes='' starts_paused='' delay_s='' duration_s='' is_mpmd='' time_limit_s=''
    prefixed='' shares_reports='' rank_script=$run/rank.sh always_merges='' merge_command=()
    mkdir -p "$run"/logs/{board,progress} && make_mark board/board.open &&
        : >>"$run/logs/stop" && : >>"$run/logs/collection" &&
        printf '%s\n' "started=$(date +%s)" "host=$HOSTNAME" "pid=$$" "allocation=$SLURM_JOB_ID" \
            "array_task=${SLURM_ARRAY_TASK_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}" \
            "restarts=$SLURM_RESTART_COUNT" >"$run/logs/job.status"
}

# Succeeds if Slurm is about to kill the job, or the user wants it gone.
is_in_a_hurry() {
    has_heard stop.time-limit || has_heard stop.signal || has_heard stop.cancel
}

# Look up the sampled code while the binaries are at hand, unless a waiting `submit` is about to do that.
keep_symbols() {
    local seconds=$SYMBOLS_S
    [ -e "$run/.awaited" ] || is_cut_off && return
    is_in_a_hurry && seconds=$HURRIED_SYMBOLS_S
    timeout "$seconds" "${symbols_command[@]}" "$run" </dev/null
}

# end_job STATUS: note the job's exit status, and exit with it. On a full disk, only the board can take the status.
end_job() {
    local files=("$run"/* "$run"/logs/rank.*.status) # a login node waits until it sees as many
    [ -e "${files[${#files[@]} - 1]}" ] || files=()
    rm -rf "$run/logs/progress" "$run"/logs/board/busy.*
    log_requests
    local merging=''
    may_merge && : >>"$run/logs/merge.log" && merging=1 # NFS would remember for a minute that the log was missing
    printf '%s\n' ${merging:+merging=1} "files=${#files[@]}" "ended=$(date +%s)" "exit=$1" >>"$run/logs/job.status"
    post script ended "$1"
    [ -z "$merging" ] || merge_reports
    exit "$1"
} 2>/dev/null

# Copies the board's requests to logs/stop and logs/collection, which keep their order wherever the folder is copied.
log_requests() {
    local entry
    for entry in ${heard#"$logged"}; do
        entry=${entry//./ }
        case $entry in
        'stop by-hand') ;;
        stop\ *) echo "${entry#stop }" >>"$run/logs/stop" ;;
        collection-*) echo "${entry#collection-}" >>"$run/logs/collection" ;;
        esac
    done
    logged=$heard
} 2>/dev/null

# Catches up with the board. A line that somebody has written into logs/stop also stops the job.
follow_job() {
    local last_look=$looked_cs
    follow_board "$SECONDS"
    log_requests
    [ "$looked_cs" != "$last_look" ] && ! stop_requested || return 0
    read -r _ 2>/dev/null <"$run/logs/stop" && ask_to_stop by-hand
}

# launch_ranks LAUNCHER...: start the ranks, each under the supervisor in supervise.sh.
launch_ranks() {
    [ -n "$shares_reports" ] || chmod go= "$run" # the reports hold the user's environment
    # The ranks get the settings through a file, so that no launcher can reread the program's arguments.
    {
        declare -p run name ranks rank_variables users_variables on_exception hold_s
        declare -p output_mode notes_processes starts_paused delay_s duration_s prefixed shares_reports rank_script
        declare -f program profiled profiler watch_ncu profiler_version start_collection stop_profiler after_profiler # if defined
        # shellcheck disable=SC2016
        echo 'source "$run/support/supervise.sh" && "$@"'
    } >"$run/rank.sh"
    # Left over from an outer launch, such as an interactive srun, these variables would give all ranks one number.
    [ "${#rank_variables[@]}" = 1 ] || unset "${rank_variables[@]}"
    # In the line of an MPMD job, a colon ends each program's part.
    local word line=() rank_command=(bash "$run/rank.sh" on_each_rank)
    for word; do
        [[ $word != : || -z $is_mpmd ]] || line+=("${rank_command[@]}")
        line+=("$word")
    done
    launch "${line[@]}" "${rank_command[@]}"
}

# launch COMMAND...: run the launcher until it ends or somebody asks to stop. Returns the job's exit status.
launch() {
    local status
    trap 'ask_to_stop signal' HUP INT TERM
    # For the srun inside mpirun or a launch line: a site's WaitTime would kill the nodes that finish later.
    export SLURM_WAIT=0
    # The launcher gets a process group of its own, so that Ctrl-C cannot end the ranks before the reports are written.
    set -m
    (
        [ "$output_mode" != split ] || exec >>"$run/stdout"
        start "$@"
    ) &
    launcher=$!
    set +m
    trap 'kill -USR1 "$launcher"' USR1
    trap 'kill -USR2 "$launcher"' USR2
    until launcher_ended || stop_requested; do
        doze_while_launcher_runs
        follow_job
        time_limit_is_near && ask_to_stop time-limit
        watch_own_time_limit
        watch_timeout "$launcher"
    done
    stop_requested && stop_ranks
    wait "$launcher"
    status=$?
    read_board
    # The launcher may have killed what it started, but not the supervisors.
    if ! all_ranks_are "done" && ! is_cut_off && post script stopping; then
        ask_to_stop launcher
        see_ranks_out
    fi
    exit_status "$status"
}

# Sleeps for 0.2 s. In a job so short that this shows in the wait for its answer, the launcher's end cuts that short.
doze_while_launcher_runs() {
    if ((SECONDS > SHORT_JOB_S || BASH_VERSINFO[0] < 5)); then
        doze 0.2
        return
    fi
    for _ in 1 2 3 4; do
        launcher_ended || doze 0.05
    done
}

launcher_ended() {
    ! kill -0 "$launcher" 2>/dev/null
}

# Has the ranks write their reports, and then sees to it that the launcher ends.
stop_ranks() {
    echo "mpiprof: ending the job, once the ranks have written their reports." 2>/dev/null
    post script stopping # a rank may have asked, so only this shows whether the board can still be written to
    if is_cut_off; then
        kill -USR1 "$launcher" 2>/dev/null # every launcher passes this one on: see on_usr1 in entry.sh
        end_launcher "$UNSEEN_REPORTS_S"
    elif no_rank_has_started; then
        end_launcher 0 # it is still queueing, or is wrapped by a tool. Waiting would not help
    else
        see_ranks_out
        end_launcher 10
    fi
}

# Takes the ranks through the two barriers that supervise.sh describes.
see_ranks_out() {
    wait_for_ranks saved
    post all saved
    wait_for_ranks "done"
    post all "done"
}

no_rank_has_started() {
    set -- "$run"/logs/progress/started.*
    [ ! -e "$1" ]
}

# all_ranks_are saved|done: succeed if every rank that has started has got so far. This takes one listing.
all_ranks_are() {
    local mark missing=0
    for mark in "$run"/logs/progress/*; do
        case ${mark##*/} in
        started.*) missing=$((missing + 1)) ;;
        "$1".*) missing=$((missing - 1)) ;;
        esac
    done
    ((missing <= 0))
}

# wait_for_ranks saved|done: wait until all ranks have got so far, or the missing ranks show no life.
wait_for_ranks() {
    local since=$SECONDS last_look='' patience_s
    while :; do
        follow_board $((SECONDS - since))
        log_requests
        [ "$looked_cs" != "$last_look" ] && all_ranks_are "$1" && return
        last_look=$looked_cs
        patience_s=$SILENT_S
        launcher_ended && patience_s=$ORPHANS_SILENT_S
        ((SECONDS - since < patience_s || SECONDS - last_news < patience_s)) || return
        doze 0.05
    done
}

# end_launcher SECONDS: give the launcher so long to end by itself, then 30 s after SIGTERM, and then kill it.
end_launcher() {
    local signal deadline=$((SECONDS + $1))
    for signal in TERM KILL; do
        while ((SECONDS < deadline)); do
            launcher_ended && return
            doze 0.05
        done
        kill -s "$signal" -- "-$launcher" 2>/dev/null
        deadline=$((SECONDS + 30))
    done
}
