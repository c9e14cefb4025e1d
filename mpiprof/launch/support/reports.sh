# shellcheck shell=bash disable=SC2154  # the files of the supervisor share their variables
# Brings a rank's report to a safe place, and keeps other users from reading the environment in it.

# rescue_report REPORT [NSYS]: see to the data that nsys has left in TMPDIR, as it does when it cannot import or move them.
# They go to the run folder, and stay on the node if that cannot take them.
rescue_report() {
    local file
    [ -s "$1.nsys-rep" ] && ! grep -qaE 'Import(er error|ation failed| Failed)' "$scratch/profiler.log" && return
    nap # for the last of nsys's messages
    # shellcheck disable=SC2013  # the names have no spaces
    for file in $(grep -ao "/nsys-report-[[:alnum:]]*\.\(qdstrm\|nsys-rep\)" "$scratch/profiler.log" | sort -u); do
        [ -s "$TMPDIR$file" ] || continue
        rm -f "$1.nsys-rep" # what nsys has begun to write is cut short
        mv "$TMPDIR$file" "$1.${file##*.}" && continue
        rm -f "$1.${file##*.}"
        keep_on_node "$TMPDIR$file" "${1##*/}" "$2"
    done
    # nsys does not say why its importer cannot start, whereas the importer does.
    grep -qa 'Unable to retrieve the importer' "$scratch/profiler.log" && import_raw_data "$1.qdstrm" "$2" && rm "$1.qdstrm"
    [ -s "$1.nsys-rep" ] || note no_report=1
    [ -s "$1.nsys-rep" ] || rm -f "$1.nsys-rep"
}

# keep_on_node FILE NAME NSYS: move a report to this run's folder in TMPDIR, which run/missing_reports.py knows too.
keep_on_node() {
    local folder=${scratch%/*}/mpiprof-rescued-${run##*/}
    local report=$folder/$2.${1##*.}
    make_own_folder "$folder" && mv "$1" "$report" || return
    if [[ $report == *.qdstrm ]] && import_raw_data "$report" "$3"; then
        rm "$report"
        report=${report%.*}.nsys-rep
    fi
    chmod go= "$report"
    note "rescued=$report"
    make_mark "board/rescued.$rank"
    say "rank $rank cannot write to the run folder. Its report is kept on $node: $report"
}

# import_raw_data FILE NSYS: make a report of a .qdstrm. Only the importer beside this very nsys can.
import_raw_data() {
    local importer nsys
    nsys=$(readlink -f "$(command -v "${2:-nsys}")")
    for importer in "${nsys%/*}"/../{host-linux-*,linux-desktop-*}/QdstrmImporter; do
        [ -x "$importer" ] && "$importer" --input-file "$1" --output-file "${1%.*}.nsys-rep" >/dev/null && return
    done
    rm -f "${1%.*}.nsys-rep"
    return 1
}

# nsys makes its reports readable for all, whatever the umask.
protect_reports() {
    local report=$run/$name.$rank
    if [ -n "$shares_reports" ]; then
        chmod '=rw' "$report".{nsys-rep,qdstrm}
    else
        chmod -R go= "$report"{.nsys-rep,.qdstrm,.sqlite,_pqtdir,.ncu-rep,.nvcudmp}
    fi
} 2>/dev/null
