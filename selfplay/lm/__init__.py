"""The language model: loading, chat templates, sampling, scoring and export."""
