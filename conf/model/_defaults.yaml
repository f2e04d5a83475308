name: ???  # a hub id or a local folder
revision: null
lora_rank: 8
lora_alpha: 16
device: auto  # cuda, mps or cpu
dtype: auto  # bfloat16 on CUDA, else float32
attention: auto  # tiled, varlen, flash or plain
chunk_tokens: null  # tokens in one forward pass: 768 on a CPU, otherwise 2048
cache_mb: 2048  # keys and values kept while sampling
gradient_checkpointing: false
four_bit: false  # the frozen base in NF4, which needs the `bitsandbytes` extra
