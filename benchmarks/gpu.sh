#!/usr/bin/env bash
# Everything that needs a GPU: benchmarks/gpu.sh DATA_FOLDER
set -euo pipefail
data=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
python -c "import torch; print(torch.cuda.get_device_name())"

# These suites run on CUDA as well wherever it is present.
pytest tests/regularizers tests/training/test_stacked.py

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
echo "{devices: [0], workers_per_device: 2}" >"$scratch/shared-gpu.yaml"
regsearch run studies/quickstart.yaml --conf "$scratch/shared-gpu.yaml" --out "$scratch"

# Width 128, beside the usual recipe on the same card.
CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-0} python -m benchmarks.speed spambase \
  --data "$data" --trials 400 --accelerator gpu
