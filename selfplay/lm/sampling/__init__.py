"""Constrained sampling and its caches, in this process or through vLLM servers."""
