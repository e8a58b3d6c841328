PYTHON ?= python3
BIN := .venv/bin
# gpu-check installs nothing: it takes .venv where there is one, and else the Python at hand.
GPU_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))

.PHONY: run test test-slow lint perf gpu-check

run: .venv/.run
	$(BIN)/sequoia --setting settings/cartpole_sensors.yaml --method ppo $(ARGS)
	$(BIN)/sequoia --setting settings/cartpole_sensors.yaml --method ppo+clone $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n 2 $(ARGS)

test-slow: .venv/.dev
	$(BIN)/pytest -n 2 -m slow -rP $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

perf: .venv/.perf
	$(BIN)/python -m perf.against_sb3
	$(BIN)/python -m perf.memory
	$(BIN)/python -m perf.scaling
	$(BIN)/python -m perf.jobs
	$(BIN)/python -m perf.leaderboard

gpu-check:
	$(GPU_PYTHON) -m pytest -q -m gpu $(ARGS)
	$(GPU_PYTHON) -m perf.backends

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev .venv/.perf: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@ .venv/.run
