PYTHON ?= python3
BIN := .venv/bin
# gpu-check installs nothing: it takes .venv where there is one, and else the Python at hand.
GPU_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))

RETENTION := $(addprefix ppo+,ewc mas l2 clone agem packnet)
PLASTICITY := $(addprefix ppo+,l2_init shrink_perturb redo reset)

.PHONY: run test test-slow lint perf gpu-check baselines

run: .venv/.run
	$(BIN)/sequoia --setting settings/cartpole_sensors.yaml --method ppo $(ARGS)
	$(BIN)/sequoia --setting settings/cartpole_sensors.yaml --method ppo+clone $(ARGS)

baselines: .venv/.run
	$(BIN)/sequoia bench --setting incremental_rl task_incremental_rl --benchmark cartpole-sensors-v1 \
		--method ppo $(RETENTION) $(PLASTICITY) --seeds 5 --output runs/baselines/sensors $(ARGS)
	$(BIN)/sequoia bench --setting incremental_rl --benchmark cartpole-offsets-v1 \
		--method ppo $(PLASTICITY) --seeds 5 --output runs/baselines/offsets $(ARGS)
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

perf: .venv/.all
	$(BIN)/python -m perf.scaling
	$(BIN)/python -m perf.jobs
	$(BIN)/python -m perf.leaderboard
	$(BIN)/python -m perf.suites
	$(BIN)/python -m perf.off_policy
	$(BIN)/python -m perf.runners
	$(BIN)/python -m perf.against_rllib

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
