#!/usr/bin/env bash
# Submit a job array for the participants, then the group level. Prints the two job IDs.
#
# usage: slurm/submit.sh BIDS_DIR OUTPUT_DIR [options of brainseg-bids]
#
# BRAINSEG   the command to run (default: brainseg-bids), such as "apptainer run 'my image.sif'"
# CPUS       CPUs for each task (default: 2)
# AT_ONCE    tasks that may run at the same time (default: 50)
# sbatch reads its own variables too: SBATCH_PARTITION, SBATCH_ACCOUNT, SBATCH_TIMELIMIT and others.
set -euo pipefail
shopt -s nullglob

DEFAULT_MAX_ARRAY_SIZE=1001
# As in job.sbatch
FIRST_PARTICIPANT_MINUTES=30
FURTHER_PARTICIPANT_MINUTES=5

exit_with_error() {
    echo "error: $1" >&2
    exit "$2"
}

[ $# -ge 2 ] || exit_with_error "usage: $0 BIDS_DIR OUTPUT_DIR [options of brainseg-bids]" 64
bids_directory=$(realpath -ms "$1")
output_directory=$(realpath -ms "$2")
shift 2
[[ " $* " != *" --participant"* ]] || exit_with_error "each task selects its own participants" 64
participants=("$bids_directory"/sub-*/)
[ ${#participants[@]} -gt 0 ] || exit_with_error "$bids_directory has no sub-* directory" 18
participants=("${participants[@]%/}")
participants=("${participants[@]##*/}")

# An index must be below MaxArraySize. Using at most the default also stays below MaxJobCount
array_size=$(scontrol show config 2>/dev/null | sed -n 's/^MaxArraySize *= *//p') || true
if [ "${array_size:-0}" -lt 2 ] || [ "$array_size" -gt $DEFAULT_MAX_ARRAY_SIZE ]; then
    array_size=$DEFAULT_MAX_ARRAY_SIZE
fi
batch_size=$(((${#participants[@]} + array_size - 2) / (array_size - 1)))
minutes=$((FIRST_PARTICIPANT_MINUTES + FURTHER_PARTICIPANT_MINUTES * (batch_size - 1)))

log_directory=$output_directory/logs/slurm
mkdir -p "$log_directory"
# The tasks read a list, so that participants who are added meanwhile change no task's index
participant_list=$(mktemp "$log_directory/participants-XXXXXX.txt")
printf '%s\n' "${participants[@]}" |
    awk -v size="$batch_size" '{ printf "%s%s", $0, NR % size ? "\t" : "\n" }
        END { if (NR % size) print "" }' >"$participant_list"
task_count=$(wc -l <"$participant_list")

job_script=$(dirname "$0")/job.sbatch
# sbatch expands % in the name of a log
log_prefix=${log_directory//%/%%}
array_job=$(sbatch --parsable --array="1-$task_count%${AT_ONCE:-50}" --cpus-per-task="${CPUS:-2}" \
    --time="${SBATCH_TIMELIMIT:-$minutes}" --output="$log_prefix/participant-%A_%a.txt" \
    "$job_script" "$participant_list" "$bids_directory" "$output_directory" "$@")
# afterany, because the group report lists the failed scans
group_job=$(sbatch --parsable --dependency="afterany:${array_job%%;*}" \
    --output="$log_prefix/group-%j.txt" "$job_script" - "$bids_directory" "$output_directory" "$@")
echo "${array_job%%;*} ${group_job%%;*}"
