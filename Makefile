PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# It names the CUDA build that `make cuda` or `make cuda12` chose. Python 3.11's newest JAX is slow on a GPU.
CUDA_CHOICE := .venv/.cuda
INSTALL_CUDA = $(BIN)/python -m pip install --quiet \
	"jax[$$(cat $(CUDA_CHOICE))]==0.10.1; python_version < '3.12'" \
	"jax[$$(cat $(CUDA_CHOICE))]==0.11.2; python_version >= '3.12'" >&2
PYTEST := $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

# Taken from the command line only: some systems have a NAME or DATA in the environment.
NAME :=
DATA :=
SET :=
ROWS :=

EXPERIMENTS := $(sort $(basename $(notdir $(wildcard experiments/[!_]*.py))))
BY_HAND := $(basename $(notdir $(shell grep -l 'fetched by hand' experiments/*.py)))
TOO_OLD := Python 3.11 or newer is needed; name one with PYTHON=python3.12
quote = '$(subst ','\'',$(1))'

.PHONY: help exp demo cuda cuda12 card-hint check-device quick test test-lowest lint docs bench bench-in-time

help:
	@echo 'make demo    train SelfGNN on a generated log and print recommendations'
	@echo 'make exp     list the experiments'
	@echo 'make exp NAME=x [DATA=FILE|demo] [SET="epochs=5 model.dim=32"]'
	@echo 'make cuda    install JAX for an NVIDIA card; make cuda12 is for older cards and drivers'
	@echo 'make check-device    check each model on the accelerator against the CPU'
	@echo 'make bench [ROWS="lists steps/SHT"]    time training and lists, and rewrite docs/performance.md'
	@echo 'make bench-in-time    score auto on blind cuts of four logs, beside its peers'
	@echo 'make quick   run the tests that are not slow'
	@echo 'make test    run all the tests'
	@echo 'make test-lowest    run the quick tests on the lowest versions that pyproject.toml allows'
	@echo 'make docs    build the manual as a site, in build/site'
	@echo 'make lint    run ruff, mypy and import-linter'

ifeq ($(NAME),)
exp:
	@echo 'make exp NAME=x [DATA=FILE|demo] [SET="epochs=5 model.dim=32"], where x is one of:'
	@printf '  %s\n' $(foreach x,$(EXPERIMENTS),'$(x)$(if $(filter $(x),$(BY_HAND)),  (its data must be fetched by hand))')
else ifeq ($(wildcard experiments/$(NAME).py),)
exp:
	$(error no experiment '$(NAME)'; choose from: $(EXPERIMENTS))
else
exp: $(READY) card-hint
	@$(BIN)/python -m hgrec_jax run $(call quote,experiments/$(NAME).py) \
		$(if $(DATA),--data $(call quote,$(DATA))) $(foreach change,$(SET),--set $(call quote,$(change)))
endif

demo: $(READY) card-hint
	$(BIN)/hgrec run experiments/selfgnn_demo.py
	$(BIN)/hgrec recommend runs/selfgnn_demo --users u1,u2 -k 5

cuda cuda12: $(READY)
	@echo $(if $(filter cuda,$@),cuda13,cuda12) > $(CUDA_CHOICE)
	@$(INSTALL_CUDA) || { rm $(CUDA_CHOICE); exit 1; }

card-hint:
	@if [ ! -e $(CUDA_CHOICE) ] && nvidia-smi -L >/dev/null 2>&1; then \
		echo 'This machine has an NVIDIA card: to use it, run make cuda once (make cuda12 for older cards and drivers)' >&2; \
	fi

check-device: $(READY) card-hint
	$(BIN)/python benchmarks/check_device.py

quick: $(READY)
	$(PYTEST) -m 'not slow'

test: $(READY)
	$(PYTEST)

test-lowest:
	PYTHON=$(PYTHON) .ci/lowest

bench: $(READY) .venv/rectools/.ready card-hint
	$(BIN)/python benchmarks/speed.py $(foreach row,$(ROWS),$(call quote,$(row)))

bench-in-time: $(READY) .venv/rectools/.torch
	$(BIN)/python benchmarks/in_time.py

.venv/rectools/.torch: .venv/rectools/.ready
	$(@D)/bin/python -m pip install --quiet torch==2.13.0 'rectools[torch]==0.19.0' pyarrow==17 && touch $@

# A peer that needs an older NumPy than ours.
.venv/rectools/.ready: | $(READY)
	$(BIN)/python -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet rectools==0.19.0 && touch $@

docs: $(READY)
	$(BIN)/python -m pip install --quiet --no-build-isolation --editable '.[docs]'
	$(BIN)/python -m mkdocs build --site-dir build/site

lint: $(READY)
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/lint-imports --no-cache

# A whole .venv is updated in place, which keeps what you added to it.
# One that an interrupted install left behind may hold half a package, so it is made again.
$(READY): requirements.txt pyproject.toml
	@echo 'Setting up .venv, which takes a few minutes the first time' >&2
	@if [ -e .venv/.installing ] || [ ! -x $(BIN)/python ]; then \
		$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("$(TOO_OLD)")' && \
		$(PYTHON) -m venv --clear --without-pip .venv; \
	fi
	@rm -f $@ && touch .venv/.installing
	@$(BIN)/python -m pip --version >/dev/null 2>&1 || $(BIN)/python -m ensurepip >/dev/null
	@$(BIN)/python -m pip install --quiet -r requirements.txt >&2
	@$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable . >&2
	@if [ -e $(CUDA_CHOICE) ]; then $(INSTALL_CUDA); fi
	@touch $@ && rm .venv/.installing
