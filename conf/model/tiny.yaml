defaults:
  - _defaults
  - _self_

name: tiny
cache_mb: 256
chunk_tokens: 2048
