name: ???  # a hub id or a local folder
revision: null  # a commit on the hub
lora_rank: 8  # of every policy's adapter
lora_alpha: 16  # its scale
lora_targets: null  # every linear layer of the text decoder, or names such as [q_proj,v_proj]
device: auto  # cuda, mps or cpu
dtype: auto  # bfloat16 on a CUDA device that has it, and for the products on a CPU that has it; else float32; adapters and their optimizer are always float32
attention: auto  # tiled, varlen, native, flash, rows or plain
chunk_tokens: null  # tokens in one forward pass: 768 on a CPU, or 1024 with bfloat16 products, otherwise 2048
cache_mb: null  # keys and values kept while sampling, at least one whole context: 40% of a GPU's free memory, and otherwise 2048
activations_mb: null  # what sampling keeps, to spare the update its forward pass: 1536 on a CPU, otherwise 0; none with checkpointing or ZeRO-3
gradient_checkpointing: false  # recompute activations in the backward pass
four_bit: false  # the frozen base in NF4, which needs the `bitsandbytes` extra
chat_template: null  # a .jinja file of at most 1 MiB, or its text, in place of the model's own
chat_template_kwargs: {}  # the template's variables, as in +model.chat_template_kwargs.reasoning_effort=low
chat_template_date: "2026-01-01"  # today, for a template that prints it
