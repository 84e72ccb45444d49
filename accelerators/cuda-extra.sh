#!/bin/sh
# Prints the extra that suits this machine's NVIDIA card, or nothing if it has none.
# CUDA 13 needs driver 580 and a card of compute capability 7.5.
nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null |
    awk -F, 'NR == 1 && $1 + 0 > 0 { print ($1 + 0 >= 580 && $2 + 0 >= 7.5 ? "cuda13" : "cuda") }'
