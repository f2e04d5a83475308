"""An OpenAI-compatible server of chat completions. Whatever answers them is passed in."""
