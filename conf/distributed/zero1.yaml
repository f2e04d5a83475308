defaults:
  - ddp
  - _self_

name: zero1
