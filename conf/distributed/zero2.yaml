defaults:
  - ddp
  - _self_

name: zero2
