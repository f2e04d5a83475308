"""The language model: adapters on one base, chat tokens, the prefix tree, sampling and scoring."""
