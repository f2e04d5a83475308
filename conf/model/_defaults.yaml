name: ???  # a hub id or a local folder
revision: null
lora_rank: 8
lora_alpha: 16
device: auto  # cuda, mps or cpu
dtype: auto  # bfloat16 on CUDA, else float32
attention: auto  # tiled, varlen, flash or plain
chunk_tokens: null  # tokens in one forward pass: 256 on a CPU, otherwise 2048
cache_mb: 2048  # keys and values kept while sampling
reuse_mb: 1024  # layer outputs kept from sampling, which the update then need not compute
gradient_checkpointing: false
