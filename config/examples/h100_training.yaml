# At what size does float8 training pay on an H100? Times the forward and the backward pass.
output_dir: results-h100-training
machine: h100

matmul:
  benchmark_mode: training
  quantization_config_recipe_names: [baseline, float8dq-tensor, float8dq-row]
  model_params:
    - name: square
      device: cuda
      torch_compile_mode: default
      matrix_shapes:
        - {name: pow2, min_power: 10, max_power: 14}
