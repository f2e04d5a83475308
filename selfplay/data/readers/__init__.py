"""Reads files and Hugging Face datasets into tables of plain values."""
