#!/usr/bin/env bash
# Records the torchrun samples. Needs torchrun, py-spy and stallscope on the PATH.
set -euo pipefail
samples=$(cd "$(dirname "$0")/.." && pwd)
prefix=$(dirname "$(dirname "$(command -v torchrun)")")
host=$(hostname -s)
for fault in stuck crash mismatch; do
    out="$samples/torchrun-$fault"
    rm -rf "$out" && mkdir "$out" && cd "$out" && cp "$samples/tools/train_ddp.py" .
    GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1 TIMEOUT=20 torchrun --nproc-per-node 4 --master-addr 127.0.0.1 \
        train_ddp.py "$fault" >job.log 2>&1 &
    if [ "$fault" = stuck ]; then
        until grep -q "step 5" job.log; do sleep 1; done
        sleep 1 && stallscope collect --interval 2 --match train_ddp.py -o .
        mv "$host" node01 && rm -f node01/{addresses,dmesg}.txt
        sed -i -E "s/(host=|Host: )$host/\1node01/; /stallscope-(interface|shm|memlock|kernel)/d" node01/*
    fi
    wait || true
    rm train_ddp.py
    find . \( -name '*.log' -o -name '*.txt' \) -exec \
        sed -i -E "s#$prefix#/opt/env#g; s#$out/##g; s#/home/conda/[^ ]*/work/#/pytorch/#g" {} +
done
