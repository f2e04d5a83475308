defaults:
  - ddp
  - _self_

name: zero3
