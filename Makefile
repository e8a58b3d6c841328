PYTHON ?= python3
BIN := .venv/bin
# gpu-check installs nothing: it takes .venv where there is one, and else the Python at hand.
GPU_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))

RETENTION := $(addprefix ppo+,ewc mas l2 si clone agem packnet prognet hat progress_compress)
PLASTICITY := $(addprefix ppo+,l2_init shrink_perturb redo reset)
IN_EACH_STEP := $(addprefix ppo+,cbp parseval trac c_chain upgd weight_clip)
NETWORKS := $(patsubst %,methods/ppo_%.yaml,layer_norm crelu weight_decay)
LONG = --seeds 5 --backend compile --output runs/baselines/long $(ARGS)
BOARD = --seeds $(2) --backend compile --output runs/baselines/$(1) $(ARGS)
MEASUREMENTS := against_peers first_solve stages strategies scaling whole_run \
	off_policy runners against_rllib suites minatar supervised jobs leaderboard
# The variable silences the theme's notice of its successor.
MKDOCS := NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs
TRITON_TESTS ?= tests/gpu/test_triton.py

# MuJoCo 4 keeps its files in other packages, which pip would leave behind on installing MuJoCo 3.
DROP_MUJOCO_4 = ! $(BIN)/pip show --quiet mujoco-core 2>/dev/null || \
	$(BIN)/pip uninstall --quiet --yes mujoco mujoco-core mujoco-studio mujoco-studio-wasm

.PHONY: run test test-slow lint docs docs-serve perf gpu-sim gpu-sim-triton gpu-check baselines

run: .venv/.run
	$(BIN)/sequoia --setting settings/cartpole_sensors.yaml --method ppo $(ARGS)
	$(BIN)/sequoia --setting settings/cartpole_sensors.yaml --method ppo+clone $(ARGS)

baselines: .venv/.run
	$(BIN)/sequoia bench --setting incremental_rl --benchmark cartpole-sensors-long-v1 \
		--method ppo ppo+reset ppo+clone ppo+agem ppo+ewc methods/ppo_summed_ewc.yaml $(LONG)
	$(BIN)/sequoia bench --setting task_incremental_rl --benchmark cartpole-sensors-long-v1 \
		--method ppo+packnet $(LONG)
	$(BIN)/sequoia leaderboard runs/baselines/long --output runs/baselines/long_board
	$(BIN)/sequoia bench --setting task_incremental_rl --benchmark cartpole-sensors-v1 \
		--method ppo $(RETENTION) $(PLASTICITY) $(NETWORKS) $(call BOARD,sensors,5)
	$(BIN)/sequoia bench --setting incremental_rl --benchmark cartpole-sensors-v1 \
		--method ppo $(addprefix ppo+,reset clone ewc si progress_compress) $(call BOARD,sensors,5)
	$(BIN)/sequoia bench --setting incremental_rl --benchmark cartpole-offsets-v1 \
		--method ppo $(PLASTICITY) $(IN_EACH_STEP) $(NETWORKS) $(call BOARD,offsets,10)
	$(BIN)/sequoia leaderboard runs/baselines/sensors --output runs/baselines/sensors_board
	$(BIN)/sequoia leaderboard runs/baselines/offsets --output runs/baselines/offsets_board \
		--rank_by learning_curve_area

test: .venv/.dev
	$(BIN)/pytest -n 2 $(ARGS)

test-slow: .venv/.all
	$(BIN)/pytest -n 2 -m slow -rP $(ARGS)
	$(if $(ARGS),,$(MAKE) gpu-sim-triton)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs
	$(MKDOCS) build --strict

docs-serve: .venv/.docs
	$(MKDOCS) serve

# A missed target fails the whole, but only after the other measurements.
perf: .venv/.all
	@failed=; for name in $(MEASUREMENTS); do \
		echo "== perf.$$name"; $(BIN)/python -m perf.$$name || failed="$$failed $$name"; \
	done; test -z "$$failed" || { echo "Failed or missed a target:$$failed"; exit 1; }

gpu-sim: .venv/.dev
	$(BIN)/python -m tests.simulated_gpu $(BIN)/pytest -n 2 -m gpu -rs $(ARGS)

gpu-sim-triton: .venv-cuda/.dev
	.venv-cuda/bin/python -m tests.simulated_gpu --triton .venv-cuda/bin/pytest -m triton -rsP $(TRITON_TESTS)

gpu-check:
	$(GPU_PYTHON) -m pytest -q -m gpu $(ARGS)
	$(GPU_PYTHON) -m perf.backends
	$(GPU_PYTHON) -m perf.together

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.docs: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[docs]'
	touch $@ .venv/.run

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(DROP_MUJOCO_4)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.docs .venv/.run

.venv/.all: pyproject.toml constraints.txt | $(BIN)/python
	$(DROP_MUJOCO_4)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,metaworld,minatar,atari]'
	touch $@ .venv/.dev .venv/.docs .venv/.run

# The torch that Triton's interpreter is fitted to. It is a CUDA build, of several GB.
.venv-cuda/.dev: pyproject.toml
	$(PYTHON) -m venv .venv-cuda
	.venv-cuda/bin/pip install --quiet torch==2.11.0 pytest hypothesis --editable .
	touch $@
