#!/usr/bin/env bash
# Keeps the allocated nodes under load for 24 hours, or for --soak. Its arguments go to acceptance.sbatch, beside it:
#
#   sbatch --nodes=8 --gpus-per-node=8 soak.sbatch
#   sbatch --nodes=8 --gpus-per-node=8 --time=5:00:00 soak.sbatch --soak 4h
#SBATCH --job-name=gpuaccept-soak
#SBATCH --output=gpuaccept-%j.out
#SBATCH --time=25:00:00
#SBATCH --open-mode=append
#SBATCH --exclusive
#SBATCH --no-kill
#SBATCH --no-requeue
#SBATCH --signal=USR1@300
set -euo pipefail

# sbatch runs a copy of this file, so only Slurm knows where the other scripts are.
folder=$(dirname "$0")
if [[ ! -e $folder/acceptance.sbatch ]]; then
  submitted=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o) # with its arguments
  folder=$(dirname "${submitted%%.sbatch*}")
fi
[[ " $* " == *" --plan"[\ =]* || " $* " == *" --resume "* ]] || set -- --plan soak "$@"
exec bash "$folder/acceptance.sbatch" "$@"
