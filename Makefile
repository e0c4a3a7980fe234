PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-slow test-slurm test-install test-howto test-caches lint setup reference rulegraph lock

demo: setup
	$(BIN)/snakemake --cores all

# Most of the time goes to starting processes, so the tests that read no clock run two at a time.
TWO_AT_A_TIME := OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test: setup
	$(TWO_AT_A_TIME) -m 'not (alone or gpu or slow or slurm or install or sweep or howto)'
	$(BIN)/pytest -m '(alone or gpu) and not slow'

test-slow: setup
	$(TWO_AT_A_TIME) -m 'slow and not alone'
	$(BIN)/pytest -m 'slow and alone'

# As root, with Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
test-slurm: setup
	$(BIN)/pytest -m slurm tests/slurm

test-install: setup
	$(BIN)/pytest -m install tests/install

test-howto: setup
	$(BIN)/pytest -m howto tests/pipeline

# After a change to models/, or to the version of transformers.
test-caches: setup
	$(BIN)/pytest -m sweep tests/memory

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/snakemake --lint

setup: $(INSTALLED)

$(INSTALLED): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "infersweep needs Python 3.11 or newer. Run: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

# llama.cpp and Ollama for the CPU, which the tests launch. It needs micromamba.
.PHONY: engines
engines: .engines/bin/ollama

# Two environments, since Ollama would load llama.cpp's ggml library and crash.
CONDA_FORGE := micromamba create --yes --quiet --override-channels --channel conda-forge
.engines/bin/ollama:
	$(CONDA_FORGE) --prefix "$(CURDIR)/.engines/llama.cpp" 'llama.cpp=*=cpu*'
	$(CONDA_FORGE) --prefix "$(CURDIR)/.engines/ollama" 'ollama=*=cpu*'
	mkdir -p .engines/bin
	ln -sf ../llama.cpp/bin/llama-server ../llama.cpp/bin/llama-quantize ../ollama/bin/ollama .engines/bin

# After a change to a config model.
reference: setup
	$(BIN)/python -m infersweep.reference

# After a change to the rules. It needs Graphviz. The demo has every rule but the one that reads published runs.
rulegraph: setup
	{ cat config/config.yaml; echo 'leaderboard: {sources: [README.md]}'; } > .venv/every-rule.yaml
	$(BIN)/snakemake --configfile .venv/every-rule.yaml --rulegraph | dot -Tsvg -Grankdir=LR > docs/rulegraph.svg

# After a change to the dependencies. torch's CUDA libraries are left out: torch pins them for each platform itself.
lock: setup
	$(BIN)/python -m pip install --quiet --no-build-isolation --editable '.[torch,nvidia,aiconfigurator,dev]'
	{ echo '# Made by `make lock`.'; $(BIN)/python -m pip freeze --exclude-editable \
		| grep -Ev '^(cuda-|triton=|nvidia-(cu|nccl|nv))' | sed -e 's/+[a-z0-9]*$$//' \
		-e '/^\(aiconfigurator\|backports.zstd\)/s/$$/ ; python_version < "3.14"/'; } > requirements.lock
