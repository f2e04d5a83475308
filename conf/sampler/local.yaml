# Sample in the training process, from the prefix tree.
name: local
