PYTHON ?= python3
BIN := .venv/bin
# gpu-check installs nothing: it takes .venv where there is one, and else the Python at hand.
GPU_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))

RETENTION := $(addprefix ppo+,ewc mas l2 clone agem packnet)
PLASTICITY := $(addprefix ppo+,l2_init shrink_perturb redo reset)
MEASUREMENTS := against_peers first_solve stages strategies scaling \
	off_policy runners against_rllib suites jobs leaderboard

.PHONY: run test test-slow lint perf gpu-check baselines

run: .venv/.run
	$(BIN)/sequoia --setting settings/cartpole_sensors.yaml --method ppo $(ARGS)
	$(BIN)/sequoia --setting settings/cartpole_sensors.yaml --method ppo+clone $(ARGS)

baselines: .venv/.run
	$(BIN)/sequoia bench --setting incremental_rl task_incremental_rl --benchmark cartpole-sensors-v1 \
		--method ppo $(RETENTION) $(PLASTICITY) --seeds 10 --output runs/baselines/sensors $(ARGS)
	$(BIN)/sequoia bench --setting incremental_rl --benchmark cartpole-offsets-v1 \
		--method ppo $(PLASTICITY) --seeds 10 --output runs/baselines/offsets $(ARGS)
	$(BIN)/sequoia leaderboard runs/baselines/sensors --output runs/baselines/sensors_board
	$(BIN)/sequoia leaderboard runs/baselines/offsets --output runs/baselines/offsets_board \
		--rank_by learning_curve_area

test: .venv/.dev
	$(BIN)/pytest -n 2 $(ARGS)

test-slow: .venv/.all
	$(BIN)/pytest -n 2 -m slow -rP $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A missed target fails the whole, but only after the other measurements.
perf: .venv/.all
	@failed=; for name in $(MEASUREMENTS); do \
		echo "== perf.$$name"; $(BIN)/python -m perf.$$name || failed="$$failed $$name"; \
	done; test -z "$$failed" || { echo "Failed or missed a target:$$failed"; exit 1; }

gpu-check:
	$(GPU_PYTHON) -m pytest -q -m gpu $(ARGS)
	$(GPU_PYTHON) -m perf.backends

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.run

.venv/.all: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,metaworld,minatar,atari]'
	touch $@ .venv/.dev .venv/.run
