"""LoRA adapters: their weights and files, the layers that they target, and running them on one frozen base."""
