# The demo: what Snakemake runs when it is given no --configfile. docs/config.md lists every key.
output_dir: results
machine: local

matmul:
  # Each is timed against the unquantized baseline. The baseline row, timed against its own copy, shows the noise.
  quantization_config_recipe_names: [baseline, int8wo, int8dq, int4wo-32, float8dq-row, mxfp8]
  timing:
    max_time_s: 1 # Short, for a quick first run. The default gives tighter intervals.
  model_params:
    # One projection, from a single decoded token to a small prefill.
    - name: projection
      device: auto
      high_precision_dtype: torch.bfloat16
      matrix_shapes:
        - name: custom
          shapes: [[1, 1024, 1024], [4, 1024, 1024], [16, 1024, 1024], [64, 1024, 1024]] # [M, K, N]

    # int8 weights pay only once torch.compile fuses their conversion into the product.
    - name: decode_compiled
      device: auto
      use_torch_compile: true
      quantization_config_recipe_names: [int8wo]
      matrix_shapes:
        - name: custom
          shapes: [[1, 2048, 2048]]

serving:
  # A real model server, started on a free loopback port and stopped afterwards. The first run downloads 270 MB.
  - name: smollm2
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    launch: {engine: transformers, dtype: float32}
    isl: [64, 128, 256, 512, 768]
    samples: 6
    warmup: 0
    # This server answers one request at a time, so more streams would only queue.
    decode: {isl: [64, 256], osl: 16, concurrency: [1], max_kv_tokens: 8192}

  # The same curve predicted from the model's config alone, by timing three of its 30 layers.
  - name: smollm2_layers
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    estimate: {backend: layer, device: auto, dtype: float32}
    isl: [64, 128, 256, 512, 768]
    samples: 6
    decode: {isl: [64, 256], osl: 16, concurrency: [1, 4, 16]}

  # The physical floor for a card that is not here. Its KV capacity comes from the memory section below.
  - name: 30b_on_2_h100
    model: config/demo/dense-30b.json
    estimate: {backend: roofline, device: H100-SXM, tp: 2}
    isl: [128, 512, 2048, 8192, 16384]
    decode: {isl: [256, 2048]}

load:
  # The same server, busy: requests arrive at random, whether or not it has kept up. Short, for a quick first run.
  # `rates: search` finds the highest rate within the limits, and takes some minutes.
  - name: smollm2
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    launch: {engine: transformers, dtype: float32}
    api: completions
    traffic: {isl: {min: 8, max: 24}, osl: 2}
    slo: {ttft_ms: 1000, percentile: 50}
    rates: [3, 6, 12]
    requests: 50

capacity:
  # From the sweep above to the replicas that a load needs. The prediction is then checked by short load tests.
  - name: smollm2
    traffic: {isl: {min: 48, max: 80}, osl: 2, arrivals: constant} # Random arrivals would need longer tests.
    slo: {ttft_ms: 1000, percentile: 50}
    requests_per_s: 20
    candidates: [{serving: smollm2, max_num_seqs: 1}]
    verify: {requests: 60} # `true` sends 500 for each test, and gives surer verdicts.

  # Which cards, and how many, for a 30B model? Each layout that fits is simulated. The prices are made up.
  - name: 30b
    traffic: {isl: 1024, osl: 256}
    slo: {ttft_ms: 500, tpot_ms: 30, percentile: 99}
    requests_per_s: 20
    prices: {H100-SXM: 2.5, H20: 1.2}
    candidates: [{model: config/demo/dense-30b.json, device: [H100-SXM, H20], pp: 1}]

opdumps:
  # Made-up timings in the format of Tenstorrent's profiler. For a real dump, write path: ops_perf_results.csv instead.
  - name: synthetic_decoder
    synthetic: {layers: 4, devices: 4}
    full_layers: 32 # Projects a full model from the four layers.
    batch_size: 32

memory:
  # Does a 30B model fit, and for how many users at 8,192 tokens? Only its config.json is read.
  - name: h100
    model: config/demo/dense-30b.json
    device: H100-SXM
    context: 8k
    tp: [1, 2]
    kv_dtype: [auto, fp8]
  - name: ascend
    mindie_config: config/demo/mindie.json
    model: config/demo/dense-30b.json # Replaces the file's modelWeightPath.
    device: Ascend-910B-64GB
    tp: [1, 2] # Replaces its worldSize.

generate:
  # The whole model under each recipe: speed, memory, and what it costs in quality. The rows also make a leaderboard.
  - name: smollm2
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    recipes: [baseline, int8wo]
    dtype: float32 # Most CPUs are slow in the checkpoint's bfloat16.
    # Short, for a quick first run. The defaults give tighter intervals.
    prompt_tokens: 64
    new_tokens: 8
    quality_tokens: 384
    max_time_s: 4

quantize:
  # A recipe for each layer, so that the model is as small as its budget of quality allows. It is saved, ready to load.
  - name: smollm2
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    recipes: [int8wo, int4wo-32]
    max_kl: 0.03
    tokens: 1152 # Few, for a quick first run. The default gives a tighter interval, and so a smaller model.

# A workload and its limits. tables/advice.csv says what each server can take, and which recipe to use for each shape.
advise: {isl: 256, osl: 16, ttft_ms: 1500, itl_ms: 200, requests_per_s: 20, min_sqnr_db: 25, max_kl: 0.03}
