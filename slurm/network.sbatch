#!/usr/bin/env bash
# Tests the network between the nodes that are idle, and keeps the results in a folder for 'gpuaccept trend'. It drains
# nothing, and exits with the verdict's code. For each night, in a crontab:
#
#   0 3 * * * sbatch --gpus-per-node=8 --mail-type=FAIL network.sbatch /shared/gpuaccept
#
# Flags after the folder go to 'gpuaccept collectives', through acceptance.sbatch beside this script. The folder gets
# network-TIME-JOB.h5, and the latest verdict as network.prom. GPUACCEPT_KEEP is how many results stay (1000).
#
# Slurm gives it as many nodes as are free, after every other job that waits. It gives up if it cannot start in time.
#SBATCH --job-name=gpuaccept-network
#SBATCH --output=gpuaccept-network.out
#SBATCH --open-mode=truncate
#SBATCH --nodes=2-1024
#SBATCH --nice=1000000000
#SBATCH --time=20
#SBATCH --deadline=now+6hours
#SBATCH --dependency=singleton
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --no-requeue
#SBATCH --signal=USR1@60
set -uo pipefail

refuse() { echo "network.sbatch: $*" >&2 && exit 2; }

# sbatch runs a copy of this file, so only Slurm knows where the other scripts are.
folder=$(dirname "$0")
if [[ ! -e $folder/acceptance.sbatch ]]; then
  submitted=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o) # with its arguments
  folder=$(dirname "${submitted%%.sbatch*}")
fi

[[ ${1:--} != -* ]] || refuse "name a folder for the results, as in: network.sbatch /shared/gpuaccept"
results=$1 keep=${GPUACCEPT_KEEP:-1000}
shift
[[ $keep =~ ^[1-9][0-9]*$ ]] || refuse "GPUACCEPT_KEEP must be a whole number from 1"
mkdir -p -- "$results" || exit 2

output=$results/network-$(date --utc +%Y%m%dT%H%M%SZ)-$SLURM_JOB_ID.h5
GPUACCEPT_COMMAND=collectives bash "$folder/acceptance.sbatch" --output "$output" "$@"
status=$?
[[ -e $output ]] || exit "$status"
read -ra program <<<"${GPUACCEPT_SRUN_OPTIONS:+srun --mpi=none --nodes=1 --ntasks=1 $GPUACCEPT_SRUN_OPTIONS} ${GPUACCEPT_WRAPPER:-}"
"${program[@]}" "${GPUACCEPT:-gpuaccept}" judge --prometheus "$results/network.prom" -- "$output" >/dev/null
printf '%s\0' "$results"/network-[0-9]*T*Z-[0-9]*.h5 | head --zero-terminated --lines=-"$keep" | xargs --null rm -f --
exit "$status"
