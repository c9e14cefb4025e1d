# shellcheck shell=bash disable=SC2154,SC2034  # the files of the supervisor share their variables
# Starts and ends the collection while the program runs on. All ranks do so together, so that their calls match.
#
# The board's `collection-start` and `collection-stop` ask for that. $collection is waiting, running or over.
# The built-in recorder drops its rows for as long as the scratch folder's file `paused` holds a 1.

# The free space in the profiler's TMPDIR is measured as seldom as is safe. Each look uses up a process id, and nsys may
# fail to import its data once the node's ids have wrapped around.
FASTEST_FILLING_KB_PER_S=2000000
LONGEST_ROOM_LOOK_S=60

ROOM_LOOK_S=3        # the time between two looks when room is short
ROOM_LOOKS_AHEAD=4   # the collection ends if the space would run out within so many looks
ROOM_KEPT_PERCENT=10 # of the space that was free at first, for writing the reports and for the program

prepare_collection() {
    collection_began=$SECONDS
    if [ -n "$starts_paused$delay_s" ]; then
        collection=waiting
        pause_recorder 1
    else
        collection=running
        pause_recorder 0
    fi
}

# pause_recorder 1|0. The recorder has the file in its memory, so the file must never be emptied.
pause_recorder() {
    printf %s "$1" 1<>"$scratch/paused"
} 2>/dev/null

# ask_all_ranks start|stop REASON [RANK [STATUS]]. docs/run-folder.md lists the reasons.
ask_all_ranks() {
    post "collection-$1" "${@:2}"
}

# Called at each tick of the supervisor.
watch_collection() {
    local elapsed_s=$((SECONDS - collection_began))
    case $collection in
    waiting) [ -n "$delay_s" ] && ((elapsed_s >= delay_s)) && ask_all_ranks start delay ;;
    running)
        [ -n "$duration_s" ] && ((elapsed_s > duration_s)) && ask_all_ranks stop duration
        can_stop_profiler && runs_out_of_room && ask_all_ranks stop room "$rank"
        # nsys exits at the end of its own --duration or capture range. Later calls would be of no use.
        profiler_ended && pause_recorder 1
        ;;
    over) [ -n "$saved" ] || watch_stopper ;;
    esac
    start_or_end_collection
}

start_or_end_collection() {
    [ "$collection" != over ] || return 0
    [ "$collection" = waiting ] && has_heard collection-start && begin_collection
    local entry reason
    for entry in $heard; do
        [[ $entry == collection-stop.* && $collection != over ]] || continue
        reason=${entry#*.}
        end_collection "${reason%%.*}"
    done
}

can_stop_profiler() {
    [ -n "$profiler_group" ] && declare -F start_collection >/dev/null
}

begin_collection() {
    collection=running collection_began=$SECONDS
    pause_recorder 0
    if [ -n "$starts_paused" ] && can_stop_profiler; then
        in_background starter start_collection
        starter=$!
    fi
    note collection_started=1
}

# end_collection REASON
end_collection() {
    if can_stop_profiler; then
        start_stopper
    elif [[ $1 == user || $1 == duration ]]; then
        pause_recorder 1
    else
        # The other reasons only guard a report that is yet to be written. The recorder's file is always whole.
        note_saved
        return
    fi
    collection=over saved=''
    note "collection_stopped=$1"
}

# Notes when the report is written, for those who wait for it.
watch_stopper() {
    if stopper_runs && ! data_are_lost && ((SECONDS < stopper_deadline)); then
        show_life
        return
    fi
    pause_recorder 1
    note_saved
}

# Succeeds if the profiler's TMPDIR is about to be full. nsys keeps all its raw data there until it stops.
runs_out_of_room() {
    ((SECONDS >= ${next_room_look:-0})) || return
    local free_kb used_kb steady_kb spare_kb
    measure_room "$profiler_tmp"
    next_room_look=$((SECONDS + ROOM_LOOK_S))
    [ -n "$free_kb" ] || return
    used_kb=$(((${last_free_kb:-$free_kb} - free_kb) * ROOM_LOOK_S / ${room_pause_s:-$ROOM_LOOK_S}))
    # The smaller of two changes counts, since the program may have written one large file.
    steady_kb=$((used_kb < ${last_used_kb:-0} ? used_kb : ${last_used_kb:-0}))
    first_free_kb=${first_free_kb:-$free_kb} last_free_kb=$free_kb last_used_kb=$used_kb
    spare_kb=$((free_kb - first_free_kb * ROOM_KEPT_PERCENT / 100))

    room_pause_s=$((spare_kb / FASTEST_FILLING_KB_PER_S))
    ((room_pause_s > ROOM_LOOK_S)) || room_pause_s=$ROOM_LOOK_S
    ((room_pause_s < LONGEST_ROOM_LOOK_S)) || room_pause_s=$LONGEST_ROOM_LOOK_S
    next_room_look=$((SECONDS + room_pause_s))
    ((spare_kb < ROOM_LOOKS_AHEAD * steady_kb))
}
