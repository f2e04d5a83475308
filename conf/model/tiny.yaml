# A small random model that needs no download, for tests and dry runs.
defaults:
  - _defaults
  - _self_

name: tiny
cache_mb: 256
chunk_tokens: 2048
