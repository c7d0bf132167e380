#!/usr/bin/env bash
# Accepts the allocated nodes, and exits with the verdict's code. Its arguments go to 'gpuaccept accept':
#
#   sbatch --nodes=8 --gpus-per-node=8 --time=2:00:00 acceptance.sbatch --plan playbook --expect-gpus 64
#
# GPUACCEPT                 the program, if it is not on PATH
# GPUACCEPT_MPI             srun's --mpi (pmix)
# GPUACCEPT_COMMAND         'run' or 'collectives', in place of 'accept'
# GPUACCEPT_RANKS_PER_NODE  in place of one rank for each allocated GPU
#SBATCH --job-name=gpuaccept
#SBATCH --output=gpuaccept-%j.out
#SBATCH --exclusive
#SBATCH --no-requeue
#SBATCH --signal=USR1@60
set -uo pipefail

refuse() {
  echo "acceptance.sbatch: $*" >&2
  exit 2
}

[[ -n ${SLURM_JOB_ID:-} ]] || refuse "submit this with sbatch, or run it inside salloc"
program=$(command -v "${GPUACCEPT:-gpuaccept}") ||
  refuse "cannot find '${GPUACCEPT:-gpuaccept}': put it on PATH, or set GPUACCEPT to its path"

# The results' name, the device, and the flags that a later 'judge' must also get.
output='' device='' topology='' verdict_flags=()
words=("$@")
for at in "${!words[@]}"; do
  word=${words[at]} value=${words[at + 1]:-}
  [[ $word != --*=* ]] || value=${word#*=}
  case ${word%%=*} in
  --output) output=$value ;;
  --device) device=${value,,} ;;
  --topology) topology=$value ;;
  --json) verdict_flags+=(--json "$value") ;;
  --strict | --exit-zero | --overwrite) verdict_flags+=("$word") ;;
  esac
done
[[ -n $output ]] || words+=(--output "${output:=gpuaccept-$SLURM_JOB_ID.h5}")
[[ -n $device ]] || words+=(--device cuda)

# Slurm's topology, where it has one, and where this host's name is the one that Slurm has for it.
scratch=()
trap 'rm -f -- "${scratch[@]}"' EXIT
if [[ -z $topology && ${GPUACCEPT_COMMAND:-accept} =~ ^(accept|collectives)$ ]] &&
  scontrol show topology "$(hostname -s)" 2>/dev/null | grep -E '^(Switch|Block)Name=' >/dev/null; then
  topology=$PWD/gpuaccept-$SLURM_JOB_ID.topology
  scratch+=("$topology")
  if env -u SLURM_TOPO_LEN scontrol show topology >"$topology" && "$program" policy --topology "$topology" >/dev/null; then
    words+=(--topology "$topology")
  else
    echo "acceptance.sbatch: going on without Slurm's topology" >&2
  fi
fi

# "4(x2),3" becomes the lines 4, 4 and 3.
expand() {
  tr , '\n' <<<"$1" | awk -F'[(x)]+' '{ for (n = $2 == "" ? 1 : $2; n > 0; n--) print $1 }'
}

# The job's environment tells only of the first node's GPUs. scontrol has "Nodes=n[1-2] ... GRES=gpu:h100:8(IDX:0-7)".
declare -A gpus_on
while read -r names gres; do
  count=$(grep -oE '(^|,)gpu(:[^:,(]+)?:[0-9]+' <<<"$gres" | awk -F: '{ all += $NF } END { print all + 0 }')
  for node in $(scontrol show hostnames "$names"); do gpus_on[$node]=$count; done
done < <(scontrol --details show job "$SLURM_JOB_ID" | sed -n 's/^ *Nodes=\([^ ]*\) .* GRES=\([^ ]*\).*/\1 \2/p')

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
mapfile -t cpus < <(expand "$SLURM_JOB_CPUS_PER_NODE")
mapfile -t tasks < <(expand "${SLURM_TASKS_PER_NODE:-1}")
hosts=() all_gpus=0 cpus_per_task=${cpus[0]} even=true
for at in "${!nodes[@]}"; do
  gpus=${gpus_on[${nodes[at]}]:-0}
  [[ $gpus != 0 || $device == cpu || -n ${GPUACCEPT_RANKS_PER_NODE:-} ]] ||
    refuse "this job has no GPU on ${nodes[at]}: give sbatch --gpus-per-node=N, or this script --device cpu"
  ranks=$gpus
  if [[ $gpus == 0 || ($device == cpu && -n ${SLURM_NTASKS:-}) ]]; then ranks=${tasks[at]:-1}; fi
  ranks=${GPUACCEPT_RANKS_PER_NODE:-$ranks}
  [[ $ranks =~ ^[1-9][0-9]*$ ]] || refuse "GPUACCEPT_RANKS_PER_NODE must be a whole number from 1"
  ((cpus[at] >= ranks)) || refuse "${nodes[at]} has ${cpus[at]} CPUs for $ranks ranks: ask for more, or for --exclusive"
  for ((rank = 0; rank < ranks; rank++)); do hosts+=("${nodes[at]}"); done
  ((cpus[at] / ranks >= cpus_per_task)) || cpus_per_task=$((cpus[at] / ranks))
  [[ $gpus == "${gpus_on[${nodes[0]}]:-0}" && $ranks == "${first_ranks:=$ranks}" ]] || even=false
  ((all_gpus += gpus))
done

# What sbatch was told of tasks must not reach srun. With a GPU for each task, NCCL would lose its peer-to-peer path.
unset SLURM_{NTASKS,NPROCS,NTASKS_PER_NODE,NTASKS_PER_GPU,CPUS_PER_TASK,CPUS_PER_GPU,TRES_PER_TASK,DISTRIBUTION}
unset SLURM_GPUS SLURM_GPUS_PER_{NODE,TASK,SOCKET}
step=(--mpi="${GPUACCEPT_MPI:-pmix}" --kill-on-bad-exit=1 --ntasks=${#hosts[@]} --cpus-per-task="$cpus_per_task")
if $even; then
  step+=(--ntasks-per-node="$first_ranks")
  ((all_gpus == 0)) || step+=(--gpus-per-node="$gpus")
else
  SLURM_HOSTFILE=$(mktemp)
  export SLURM_HOSTFILE
  scratch+=("$SLURM_HOSTFILE")
  printf '%s\n' "${hosts[@]}" >"$SLURM_HOSTFILE"
  step+=(--distribution=arbitrary)
fi

identity() { stat --dereference --format='%i %y' -- "$output" 2>/dev/null; }
before=$(identity)
trap : TERM USR1 INT # the ranks get these too, and there may be a file to judge after them
srun "${step[@]}" "$program" "${GPUACCEPT_COMMAND:-accept}" "${words[@]}"
status=$?
case $status in 0 | 2 | 3 | 4) exit "$status" ;; esac

if [[ ! -e $output || $(identity) == "$before" ]]; then
  echo "acceptance.sbatch: the job step ended with status $status before it wrote $output" >&2
  exit 1
fi
echo "acceptance.sbatch: the job step ended with status $status. Judging what it left in $output" >&2
"$program" judge "${verdict_flags[@]}" -- "$output"
status=$?
[[ ${GPUACCEPT_COMMAND:-accept} != accept ]] || "$program" report -- "$output" >/dev/null
exit "$status"
