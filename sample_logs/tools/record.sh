#!/usr/bin/env bash
# Records the samples that a CPU can produce. Takes an environment with Horovod, made by:
#   micromamba create -p ENV -c conda-forge 'horovod=0.28.1=cpu*' 'pytorch=2.1.*=cpu*' 'numpy<2'
set -euo pipefail
environment=$(realpath "$1")
cd "$(dirname "$0")"
export PATH=$environment/bin:$PATH FI_PROVIDER=tcp FI_TCP_IFACE=lo PYTHONWARNINGS=ignore
export HOROVOD_STALL_CHECK_TIME_SECONDS=3 HOROVOD_CYCLE_TIME=5 HOROVOD_CACHE_CAPACITY=0

for fault in healthy stuck-rank crashed-rank name-mismatch slow-rank; do
    mkdir -p "../$fault"
    HOROVOD_TIMELINE=../$fault/timeline.json timeout -k 2 20 \
        mpiexec -launcher fork -hosts 127.0.0.1 -iface lo -n 4 -prepend-rank python train.py "$fault" </dev/null 2>&1 |
        sed -E "s#$environment#/opt/env#g; s#$PWD/##g; s#/home/conda/[^ ]*/work/##g" >"../$fault/job.log" || true
done
