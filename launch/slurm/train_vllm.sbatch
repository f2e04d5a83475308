#!/bin/bash
# One node: half of its GPUs run a vLLM server each, and the rest train. A single GPU is shared.
#   sbatch --gpus-per-node=4 launch/slurm/train_vllm.sbatch experiment=avalon_4b_4gpu
# VLLM names the `vllm` program, which needs an environment of its own. MODEL must be the run's model.
#SBATCH --job-name=selfplay
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-gpu=8
#SBATCH --mem-per-gpu=64G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR2@600
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

: "${VLLM:=vllm}" "${MODEL:=Qwen/Qwen3-4B}" "${MAX_LORA_RANK:=16}" "${MAX_MODEL_LEN:=16384}" "${START_SECONDS:=900}"
for rank in 1 8 16 32 64 128 256 320 512; do  # vLLM takes no other
    if ((rank >= MAX_LORA_RANK)); then MAX_LORA_RANK=$rank && break; fi
done
export HF_HUB_OFFLINE=1 WANDB_MODE=offline
IFS=, read -ra gpus <<<"${CUDA_VISIBLE_DEVICES:?the job has no GPU}"
if ((${#gpus[@]} == 1)); then
    serving=("${gpus[@]}") training=("${gpus[@]}") memory=0.45
else
    serving=("${gpus[@]:0:${#gpus[@]}/2}") training=("${gpus[@]:${#gpus[@]}/2}") memory=0.9
fi

free_port() { python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }

servers=() urls=() ranks=()
trap 'kill "${servers[@]}" "${ranks[@]}" 2>/dev/null || true; wait' EXIT
for gpu in "${serving[@]}"; do
    port=$(free_port)
    CUDA_VISIBLE_DEVICES=$gpu VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 "$VLLM" serve "$MODEL" \
        --host 127.0.0.1 --port "$port" --gpu-memory-utilization "$memory" --max-model-len "$MAX_MODEL_LEN" \
        --enable-lora --max-lora-rank "$MAX_LORA_RANK" --max-loras 4 --max-cpu-loras 16 \
        --logprobs-mode processed_logprobs --max-logprobs 1024 --generation-config vllm \
        --hf-overrides '{"head_dtype":"float32"}' \
        --structured-outputs-config '{"backend":"guidance","disable_any_whitespace":true}' &
    servers+=($!) urls+=("http://127.0.0.1:$port")
done
for index in "${!urls[@]}"; do
    until curl --silent --fail --noproxy '*' --output /dev/null "${urls[index]}/health"; do
        if ! kill -0 "${servers[index]}" 2>/dev/null || ((SECONDS > START_SECONDS)); then
            echo "error: the vLLM server at ${urls[index]} did not start" >&2
            exit 1
        fi
        sleep 1
    done
done

# The ranks are started here, not by torchrun, so that the warning of a time-out reaches each of them.
trap 'kill -USR2 "${ranks[@]}" 2>/dev/null || true' USR2
trap 'kill -TERM "${ranks[@]}" 2>/dev/null || true' TERM
port=$(free_port)
for rank in "${!training[@]}"; do
    CUDA_VISIBLE_DEVICES=$(IFS=,; echo "${training[*]}") MASTER_ADDR=127.0.0.1 MASTER_PORT=$port \
        RANK=$rank LOCAL_RANK=$rank WORLD_SIZE=${#training[@]} LOCAL_WORLD_SIZE=${#training[@]} \
        selfplay train sampler=vllm "sampler.urls=[$(IFS=,; echo "${urls[*]}")]" \
        "run_dir=outputs/slurm-${SLURM_JOB_ID:-$$}" "$@" &
    ranks+=($!)
done
status=0
for rank in "${ranks[@]}"; do
    while kill -0 "$rank" 2>/dev/null; do wait "$rank" || true; done  # a signal ends a wait early
    wait "$rank" || status=$?
done
exit "$status"
