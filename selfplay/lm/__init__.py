"""The language model: loading, chat templates, LoRA, kernels, sampling, scoring and export."""
