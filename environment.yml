# A conda alternative to `make setup`. In the checkout: conda env create -f environment.yml
name: infersweep
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - torch==2.13.0
      - torchao==0.18.0
      - snakemake>=9.27,<10
      - transformers[serving]==5.27.1
      - aiohttp>=3.11
      - matplotlib>=3.9
      - numpy>=2
      - nvidia-ml-py>=12.535
      - pandas>=2.2
      - psutil>=6
      - pyarrow>=17
      - pydantic>=2.9,<3
      - pyyaml>=6
