"""Time to first token and inter-token latency of OpenAI-compatible servers, measured or estimated."""
