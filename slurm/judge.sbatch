#!/usr/bin/env bash
# The last job of submit-matrix: judges the given results together. A missing one is never a pass.
#SBATCH --job-name=gpuaccept-judge
#SBATCH --nodes=1
#SBATCH --ntasks=1
set -uo pipefail

found=() missing=()
for file in "$@"; do
  if [[ -e $file ]]; then found+=("$file"); else missing+=("$file"); fi
done
status=0
if ((${#found[@]} > 0)); then "${GPUACCEPT:-gpuaccept}" judge -- "${found[@]}" || status=$?; fi
if ((${#missing[@]} > 0)); then
  echo "INCOMPLETE at best: these jobs left no results: ${missing[*]}"
  ((status != 0)) || status=4
fi
exit "$status"
