# A vLLM server on one H100, beside aiconfigurator's estimate of it. vllm must be on the PATH.
output_dir: results-h100-serving
machine: h100

serving:
  - name: vllm
    model: Qwen/Qwen3-8B
    launch:
      command: [vllm, serve, "{model}", --host, "{host}", --port, "{port}"]
    max_context_length: 16384
    extra_body: {ignore_eos: true}
    decode:
      osl: 500
      max_kv_tokens: 380000 # Replace it with the "GPU KV cache size" that vLLM logs at start-up.

  - name: estimate
    model: Qwen/Qwen3-8B
    estimate: {backend: aiconfigurator, system: h100_sxm, engine: vllm}
    max_context_length: 16384
    decode: {osl: 500}
