"""The kinds of trainable policy: a LoRA adapter, a small network, a lookup table and a game's tabular rule."""
