"""Sampling through vLLM servers."""
