# shellcheck shell=bash disable=SC2154  # job.sh and rank.sh set the variables
# The board, logs/board/, on which job.sh, the ranks and mpiprof's commands tell each other what is to happen.
#
# An entry is an empty file whose name is the message, such as `stop.program.3.139`. docs/run-folder.md lists them.
# That suits a shared file system: making a file is atomic where appending is not, it needs no room on a full disk, and
# a listing is fresh where NFS would remember for a minute that a name was missing.
#
# Each process keeps what it has heard in $heard. A node's ranks pass that on through $node_folder, and take turns to
# look at the board, so the load grows with the nodes and not with the ranks.

LONGEST_LOOK_CS=200 # between two looks at the board, in hundredths of a second
VANISHED_AFTER_S=3  # a board that is missing for so long has been removed

heard=' ' last_news=0 looked_cs='' now_cs=0 missing_since='' node_folder=''
last_busy=0 sign_pause_s=2 # the number of the last sign of life, and the time until the next
listing='' # of the board, at this process's last look

# has_heard KIND[.REASON]: succeed if there is such an entry.
has_heard() {
    [[ $heard == *" $1"[.\ ]* ]]
}

# hear ENTRY: remember an entry, and succeed if it is news. Of those with one kind and reason, only the first counts.
hear() {
    is_news "$1" || return
    heard+="$1 " last_news=$SECONDS
    if [[ $1 =~ ^busy\.([1-9][0-9]*)$ ]] && ((BASH_REMATCH[1] > last_busy)); then
        last_busy=${BASH_REMATCH[1]}
        sign_pause_s=$((last_busy < 60 ? 2 + last_busy / 10 : 8))
    fi
}

is_news() {
    local details=${1#*.*.}
    [[ $1 =~ ^[a-z-]+\.[a-z0-9.-]+$ ]] && ! has_heard "${1%".$details"}"
}

# share ENTRY: remember an entry, and pass it on to the node's other ranks.
share() {
    hear "$1" || return
    [ -z "$node_folder" ] || echo "$1" >>"$node_folder/heard"
    return 0
} 2>/dev/null

listen_to_node() {
    local entry
    [ -n "$node_folder" ] || return 0
    while read -r entry; do
        hear "$entry"
    done <"$node_folder/heard"
} 2>/dev/null

# post KIND REASON [DETAIL...]: put an entry on the board, unless one of that kind and reason is known to be there.
post() {
    local entry="$*"
    entry=${entry// /.}
    listen_to_node
    share "$entry" || return 0
    make_mark "board/$entry"
}

# make_mark PATH: make an empty file in logs/. Whoever cannot is cut off, and must not count on an answer.
make_mark() {
    true 2>/dev/null >>"$run/logs/$1" && return
    share board.lost
    return 1
}

is_cut_off() {
    has_heard board.lost
}

# follow_board AGE_S: catch up with the news. The longer nothing has happened, the rarer are the looks at the board.
follow_board() {
    local pause_cs=$((5 + $1 * 5)) node_looked_cs
    ((ranks <= 64 && pause_cs < LONGEST_LOOK_CS)) || pause_cs=$LONGEST_LOOK_CS
    listen_to_node
    read_clock
    is_recent "$looked_cs" "$pause_cs" && return
    if [ -n "$node_folder" ]; then
        read -r node_looked_cs <"$node_folder/looked" && is_recent "$node_looked_cs" "$pause_cs" && return
        echo "$now_cs" 1<>"$node_folder/looked"
    fi
    looked_cs=$now_cs
    read_board
} 2>/dev/null

# Sets $now_cs from a clock that all processes of the node share.
read_clock() {
    local uptime
    read -r uptime _ </proc/uptime || uptime=$SECONDS.00
    now_cs=$((10#${uptime/./}))
} 2>/dev/null

# is_recent TIME_CS PAUSE_CS
is_recent() {
    [[ $1 =~ ^[0-9]+$ ]] && (($1 <= now_cs && now_cs < $1 + $2))
}

# Looks at the board now. Its entry `board.open` is there from the start, so an empty listing means that it is gone.
read_board() {
    local entry news=() entries=("$run"/logs/board/*)
    entries=("${entries[@]##*/}")
    listing=" ${entries[*]} "
    if [[ $listing != *" board.open "* ]]; then
        miss_board
        return 0
    fi
    missing_since=''
    for entry in "${entries[@]}"; do
        is_news "$entry" && news+=("$entry")
    done
    # shellcheck disable=SC2207  # the oldest comes first, since the first failure is the cause of the others
    ((${#news[@]} < 2)) || news=($(cd "$run/logs/board" && QUOTING_STYLE=literal command ls -tr -- "${news[@]}"))
    for entry in "${news[@]}"; do
        share "$entry"
    done
    return 0
}

# A job of `submit` stops once its run folder is gone. Under `mpiprof run`, the job is the user's own and runs on.
miss_board() {
    missing_since=${missing_since:-$SECONDS}
    ((SECONDS - missing_since >= VANISHED_AFTER_S)) || return 0
    share board.lost
    [ -n "$prefixed" ] || share stop.vanished
}

# Shows those who wait that a rank is still at work. One sign serves for all ranks, and the signs get rarer.
show_life() {
    follow_board 20
    ((SECONDS - last_news < sign_pause_s)) || post busy $((last_busy + 1))
}
