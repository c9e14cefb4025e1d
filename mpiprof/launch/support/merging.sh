# shellcheck shell=bash disable=SC2154  # job.sh and launch.sh set the variables
# Lets a Slurm job merge its reports before it gives its nodes back. workflows/merge_in_job.py decides whether it does.

LEAST_MERGED_KB=50000 # a smaller run is merged anywhere in about the time that a job step takes to start

# Succeeds if it is worth starting Python to look at the reports.
may_merge() {
    ((${#merge_command[@]})) && ! is_cut_off && ! is_in_a_hurry || return
    [ -z "$always_merges" ] || return 0
    [ -e "$run/.awaited" ] || return
    local size_kb
    read -r size_kb _ < <(timeout 1 du -sk "$run") # without an answer, the files are many
    ((${size_kb:-$LEAST_MERGED_KB} >= LEAST_MERGED_KB))
}

# Merges until that is done, the time is up, or the `submit` that waited has gone.
# The job's ending has been noted, so nothing here may post a reason to stop.
merge_reports() {
    local merger is_given_up='' was_awaited=''
    [ ! -e "$run/.awaited" ] || was_awaited=1
    [ "${stop_margin_s-0}" != 0 ] || stop_margin_s=auto # or Slurm would list the job as timed out
    trap 'is_given_up=1' HUP INT TERM
    set -m # so that srun gets the signal too
    "${merge_command[@]}" ${always_merges:+--always} "$run" </dev/null >>"$run/logs/merge.log" 2>&1 &
    merger=$!
    set +m
    until gone "$merger" || [ -n "$is_given_up" ]; do
        doze 0.2
        [[ -z $was_awaited || -e $run/.awaited ]] || is_given_up=1
        if time_limit_is_near; then
            echo "The job's time is nearly up, so it leaves the merge." >>"$run/logs/merge.log"
            is_given_up=1
        fi
    done
    [ -z "$is_given_up" ] || kill -TERM -- "-$merger"
    wait "$merger"
    echo "merging=" >>"$run/logs/job.status"
}
