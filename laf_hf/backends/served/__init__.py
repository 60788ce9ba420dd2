"""An LLM that another program runs: vLLM, SGLang, llama.cpp, Ollama or `transformers serve`."""
