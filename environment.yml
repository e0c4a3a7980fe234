# A conda alternative to `make setup`. In the checkout: conda env create -f environment.yml
name: infersweep
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - aiohttp>=3.11
  - charset-normalizer>=3.4
  - jinja2>=3.1.6
  - matplotlib-base>=3.9
  - numpy>=2
  - pandas>=2.2
  - pillow>=10
  - psutil>=6
  - pyarrow>=17
  - pydantic>=2.9,<3
  - pyyaml>=6
  - rich>=13
  - pip
  # conda-forge has no Snakemake, and torchao needs the torch that it was built for.
  - pip:
      - torch==2.13.0
      - numba>=0.61
      - scipy>=1.13 # conda's needs a newer libstdc++ than the one that this torch loads.
      - ruptures>=1.1.9
      - compressed-tensors==0.21.0
      - torchao==0.18.0
      - transformers[serving]==5.27.1
      - huggingface-hub>=1
      - tokenizers>=0.21
      - tqdm>=4.66
      - uvloop>=0.21
      - xopen>=2
      - nvidia-ml-py>=12.535
      - snakemake>=9.27,<10
      - snakemake-executor-plugin-slurm>=2.8,<3
