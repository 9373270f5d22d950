#!/usr/bin/env bash
# Sweeps one framework job, and checks that it resumes: check.sh JOB RESULTS_DIRECTORY
# It fails only if a command could not judge the job. It needs failstop and uv on PATH.
set -euo pipefail
job=$1
results=$(realpath -m "$2")
failstop=$(command -v failstop)
cd "$(dirname "$0")"

python_version=3.15
options=()
sweep_options=()
launcher=(python)
case $job in
    ddp | fsdp2 | accelerate_job | hf_trainer)
        launcher=(torchrun --standalone --nproc-per-node=2)
        options=(--preload torch)
        ;;
    lightning_job) options=(--preload pytorch_lightning) ;;
    ignite_job) options=(--preload ignite) ;;
    skorch_job) options=(--preload skorch --preload torch._dynamo) ;;
    mmengine_job)
        export TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 # without it, torch refuses every checkpoint of this release
        options=(--preload mmengine.runner --preload torch._dynamo)
        ;;
    keras_job)
        python_version=3.14 # h5py has no build for 3.15
        export KERAS_BACKEND=torch
        options=(--preload keras --preload torch._dynamo)
        sweep_options=(--progress '^Epoch')
        ;;
    xgboost_job) sweep_options=(--progress train-rmse) ;;
    orbax_job)
        options=(--ranks 2)
        sweep_options=(--progress '^step')
        ;;
esac

environment=$PWD/.venv/$python_version
[ -d "$environment" ] || uv venv --quiet --python $python_version "$environment"
uv pip install --quiet --compile-bytecode --python "$environment" --requirements requirements.txt
export PATH=$environment/bin:$PATH HF_HUB_OFFLINE=1 GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1
arguments=(--name "$job" --results "$results" "${options[@]}" -- "${launcher[@]}" "$job.py" '{output_directory}')

status=0
"$failstop" sweep -n auto "${sweep_options[@]}" "${arguments[@]}" || [ $? = 1 ] || status=3
"$failstop" resume --compare '^digest' "${arguments[@]}" || [ $? = 1 ] || status=3
exit $status
