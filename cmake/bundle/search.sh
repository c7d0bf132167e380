# shellcheck shell=bash
# Where the bundle's scripts look for NVIDIA's software.
toolkit=${CUDA_HOME:-/usr/local/cuda}

# Python's package folders, one on each line. pip puts NVIDIA's wheels there, beside PyTorch.
python_package_folders() {
  python3 -c 'import sys; print(*filter(None, sys.path), sep="\n")' 2>/dev/null
  printf '%s\n' {"${VIRTUAL_ENV:-/usr}",/usr,/usr/local,/opt/*{,/.venv},"${HOME:-/root}"/{.local,.venv,venv}}/lib/python3*/{site,dist}-packages
}

# The installations that may hold NVIDIA's libraries, one on each line, as folders with colons between them.
library_sources() {
  local packages folders
  echo "$toolkit/lib64:$toolkit/lib"
  echo "${CONDA_PREFIX:-/opt/conda}/lib"
  while read -r packages; do
    folders=("$packages"/nvidia/*/lib "$packages/torch/lib")
    (IFS=: && echo "${folders[*]}")
  done < <(python_package_folders)
  # NVIDIA's own packages put cuDNN and NCCL in the system's folders, and the rest in the toolkit.
  folders=("$toolkit"/lib{64,} /usr/lib/*-linux-gnu /usr/lib64)
  mapfile -t -O ${#folders[@]} folders < <(PATH=$PATH:/sbin ldconfig -p 2>/dev/null | sed -n 's|.* => \(.*\)/lib\(cu\|nccl\|nvrtc\).*|\1|p' 2>/dev/null)
  (IFS=: && echo "${folders[*]}")
}

# folder_holding FILE FOLDER:FOLDER... prints the first of the folders that has the file, and fails if none has.
folder_holding() {
  local folder folders
  IFS=: read -ra folders <<<"$2"
  for folder in "${folders[@]}"; do
    [[ -n $folder && -e $folder/$1 ]] && echo "$folder" && return
  done
  return 1
}
