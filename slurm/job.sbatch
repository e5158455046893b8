#!/usr/bin/env bash
#SBATCH --job-name=brainseg-bids
#SBATCH --time=00:30:00
#SBATCH --mem=6G
# Started by submit.sh. Line N of the list holds the participants of array task N, and a list
# named - selects the group level.
set -euo pipefail
participant_list=$1 bids_directory=$2 output_directory=$3
shift 3

program=("${BRAINSEG:-brainseg-bids}")
if ! command -v "${program[0]}" >/dev/null; then
    # xargs splits at spaces and honors quotes, and unlike eval it expands nothing
    words=$(xargs printf '%s\n' <<<"${program[0]}")
    mapfile -t program <<<"$words"
fi

if [ "$participant_list" = - ]; then
    exec "${program[@]}" "$bids_directory" "$output_directory" group "$@"
fi
IFS=$'\t' read -ra participants < <(sed -n "${SLURM_ARRAY_TASK_ID}p" "$participant_list")
# One process each, so that a participant without a scan does not stop the others
exit_code=0
for participant in "${participants[@]}"; do
    "${program[@]}" "$bids_directory" "$output_directory" participant \
        --participant-label "$participant" "$@" || exit_code=$?
done
exit "$exit_code"
