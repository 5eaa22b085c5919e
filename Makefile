VENV := .venv
BIN := $(VENV)/bin
# The system's, which other users can run: a cluster that root starts serves them all.
PYTHON ?= /usr/bin/python3
CORE := $(wildcard csrc/*.c csrc/*.h)
SANITIZE := -std=c11 -g -O1 -fsanitize=address,undefined -fno-sanitize-recover=all \
	-Wall -Wextra -Wconversion -Wshadow -Werror

.PHONY: up down test chaos test-core lint docs wheel bench bench-scale bench-tenfold bench-width packages test-packages compiled clean

up: compiled ## Start a cluster on this host, and run a first job on it
	@$(BIN)/shoal up > /dev/null
	@PATH="$(abspath $(BIN)):$$PATH" deploy/first-job.sh

down: compiled ## Stop it
	@$(BIN)/shoal down

test: test-packages build/nats-server compiled test-core ## Run every test
	$(BIN)/pytest -n 4 --dist worksteal

chaos: test-packages build/nats-server compiled ## Run real jobs through 220 faults, as root
	PYTHONPATH=tests $(BIN)/python -m chaos.storm $(CHAOS)

test-core: packages ## Run the placement core's own test, under the sanitizers
	@mkdir -p build
	$(CC) $(SANITIZE) -Icsrc csrc/*.c csrc/tests/stress.c -o build/stress
	build/stress

lint: compiled ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: compiled ## Rewrite the pages that are made from the code's tables
	$(BIN)/python -m shoal_cli.reference docs

wheel: compiled ## Build a wheel in dist/
	$(BIN)/pip wheel --no-deps --wheel-dir dist .

bench: compiled build/hyperqueue/installed ## Time the commands beside the peers, as root. BENCH holds more arguments
	@deploy/install-packages.sh iproute2 mariadb-server munge slurm-wlm slurmdbd
	$(BIN)/python tests/bench/beside_slurm.py $(BENCH)

bench-scale: compiled ## Time the placement core, the planner, and large clusters and queues
	$(BIN)/python tests/bench/placement.py
	$(BIN)/python tests/bench/planning.py
	PYTHONPATH=tests $(BIN)/python tests/bench/scale.py $(BENCH)

bench-tenfold: compiled ## Run Shoal's side of `bench` at two sizes, with the services' memory, as root
	PYTHONPATH=tests $(BIN)/python tests/bench/tenfold.py $(BENCH)

bench-width: compiled ## Time every command on a small cluster and a large one, as root
	PYTHONPATH=tests $(BIN)/python tests/bench/width.py $(BENCH)

packages:
	@deploy/install-packages.sh nats-server postgresql gcc libc6-dev python3-dev python3-venv

test-packages: packages
	@deploy/install-packages.sh git lmod procps tzdata util-linux bsdutils e2fsprogs mount \
		libmpich-dev libopenmpi-dev mpich openmpi-bin tmux x11-utils xauth xvfb \
		curl iproute2 libfaketime

build/hyperqueue/installed: | packages
	@$(PYTHON) -m venv --clear $(@D)
	@$(@D)/bin/pip install --quiet hyperqueue==0.27.0 cloudpickle==3.1.3 tqdm==4.70.2
	@touch $@

build/nats-server: deploy/fetch-nats-server.sh | packages
	@mkdir -p build
	@$< $@ && touch $@

$(VENV)/installed: pyproject.toml setup.py constraints.txt libs/shoal_client/launchers.py $(CORE) | packages
	@echo "Setting up the Python environment in $(VENV)"
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

# Where Python may not write bytecode, every start would compile the source again.
compiled: $(VENV)/installed
	@$(BIN)/python -m compileall -q libs services

clean: ## Remove what was built. A cluster's folder is left alone
	rm -rf $(VENV) build dist libs/*.egg-info libs/shoal_placement/*.so

include tests/clients/clients.mk
include tests/deploy/deploy.mk
include tests/guest/guest.mk
