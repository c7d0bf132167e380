#!/usr/bin/env bash
# Profiles energy on one node, and exits with the verdict's code. Its arguments go to 'gpuaccept energy':
#
#   sbatch energy.sbatch --model lstm --csv-dir lstm
#   sbatch --gpus-per-node=2 energy.sbatch --runs 5 -- python train.py --epochs 1
#
# GPUACCEPT is the program, if it is not on PATH.
#SBATCH --job-name=gpuaccept-energy
#SBATCH --output=gpuaccept-%j.out
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --no-requeue
#SBATCH --signal=B:USR1@60
set -euo pipefail

# In this script's place, so that it gets the signal and puts the clocks back.
exec "${GPUACCEPT:-gpuaccept}" energy "$@"
