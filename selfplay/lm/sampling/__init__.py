"""Constrained sampling, in this process or through vLLM servers."""
