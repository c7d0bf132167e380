#!/usr/bin/env bash
# Runs an acceptance's own plan again on a repaired node, and judges both files together:
#
#   sbatch --nodelist=node07 --gpus-per-node=8 retest.sbatch first.h5
#
# After a fault of the network, list a good node or two as well. Earlier retests may follow first.h5; flags after the
# files go to acceptance.sbatch, beside this script.
#SBATCH --job-name=gpuaccept-retest
#SBATCH --output=gpuaccept-%j.out
#SBATCH --open-mode=append
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --no-requeue
#SBATCH --signal=USR1@60
set -uo pipefail

# sbatch runs a copy of this file, so only Slurm knows where the other scripts are.
folder=$(dirname "$0")
if [[ ! -e $folder/acceptance.sbatch ]]; then
  submitted=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o) # with its arguments
  folder=$(dirname "${submitted%%.sbatch*}")
fi

files=()
while [[ $# -gt 0 && $1 != -* ]]; do
  [[ -f $1 ]] || { echo "retest.sbatch: there is no file $1" >&2 && exit 2; }
  files+=("$1")
  shift
done
((${#files[@]} > 0)) || { echo "retest.sbatch: name the first run's results, as in: retest.sbatch first.h5" >&2 && exit 2; }

output=retest-$SLURM_JOB_ID.h5 plan=(--plan "${files[0]}") run_flags=() verdict_flags=()
while (($# > 0)); do
  case $1 in
  --output) output=${2:-} && shift ;;
  --output=*) output=${1#*=} ;;
  --json) verdict_flags+=("$1" "${2:-}") && shift ;;
  --json=* | --strict | --exit-zero) verdict_flags+=("$1") ;;
  --waivers) verdict_flags+=("$1" "${2:-}") && run_flags+=("$1") ;;
  --waivers=*) verdict_flags+=("$1") && run_flags+=("$1") ;;
  --plan | --plan=*) plan=() && run_flags+=("$1") ;;
  *) run_flags+=("$1") ;;
  esac
  shift
done

bash "$folder/acceptance.sbatch" "${plan[@]}" --output "$output" "${run_flags[@]}"
status=$?
case $status in 0 | 3 | 4) ;; *) exit "$status" ;; esac
printf '\nWith %s:\n\n' "${files[*]}"
read -ra program <<<"${GPUACCEPT_SRUN_OPTIONS:+srun --mpi=none --nodes=1 --ntasks=1 $GPUACCEPT_SRUN_OPTIONS} ${GPUACCEPT_WRAPPER:-}"
exec "${program[@]}" "${GPUACCEPT:-gpuaccept}" judge "${verdict_flags[@]}" -- "${files[@]}" "$output"
