# Which recipe pays on an H100, from decode to prefill?
#   snakemake --cores all --configfile config/examples/h100.yaml
output_dir: results-h100
machine: h100

matmul:
  quantization_config_recipe_names: [baseline, int8wo, int8dq, int4wo-128, float8wo, float8dq-tensor, float8dq-row]
  sparsity_config_recipe_names: [semi-sparse] # Pairs with baseline, int8dq and the float8dq recipes.
  timing:
    max_time_s: 2
  model_params:
    # The fused attention input and the MLP output of an 8B Llama.
    - name: llama8b
      device: cuda # Any free GPU. With several, each runs one shard.
      high_precision_dtype: torch.bfloat16
      torch_compile_mode: max-autotune
      matrix_shapes:
        - name: custom
          shapes:
            - [1, 4096, 6144]
            - [32, 4096, 6144]
            - [256, 4096, 6144]
            - [4096, 4096, 6144]
            - [1, 14336, 4096]
            - [32, 14336, 4096]
            - [256, 14336, 4096]
            - [4096, 14336, 4096]

    # A whole block, in which norms, attention and the activation dilute the gain.
    - name: block
      device: cuda
      model_type: transformer_block
      torch_compile_mode: default
      enable_profiler: true
      enable_memory_profiler: true
      quantization_config_recipe_names: [baseline, float8dq-row]
      sparsity_config_recipe_names: [block]
      matrix_shapes:
        - {name: custom, shapes: [[128, 4096, 4096]]}
