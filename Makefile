# PYTHON=COMMAND selects the interpreter. By default, tools/ensure-venv finds or downloads the one in .python-version.
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
VENV := .venv/$(BIN)

.PHONY: run serve board test test-slow lint bench FORCE

run: .venv/.installed
	$(VENV)/python train.py mlp

serve: .venv/.installed
	$(VENV)/python -m zoo serve

board: .venv/.installed
	$(VENV)/tensorboard --logdir logs --host localhost

test: .venv/.installed-dev
	$(VENV)/python -m pytest -m "not slow" -n 2

test-slow: .venv/.installed-dev
	$(VENV)/python -m pytest -m slow

lint: .venv/.installed-dev
	$(VENV)/ruff check .
	$(VENV)/ruff format --check .
	$(VENV)/mypy

bench: .venv/.installed-dev .venv-peers/.installed
	$(VENV)/python -m benchmarks.training --plot docs/accuracy-against-time.png
	$(VENV)/python -m benchmarks.tuning
	$(VENV)/python -m benchmarks.features
	$(VENV)/python -m benchmarks.scaling
	$(VENV)/python -m benchmarks.serving

# Checked on every invocation. A rebuilt environment has a newer pyvenv.cfg, which triggers the installation.
.venv/pyvenv.cfg .venv-peers/pyvenv.cfg: FORCE
	@sh tools/ensure-venv $(@D) $(PYTHON)

.venv/.installed: requirements.txt pyproject.toml .venv/pyvenv.cfg
	$(VENV)/python -m pip install --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(VENV)/python -m pip install --editable ".[dev,export,bayesian]"
	touch $@

.venv-peers/.installed: benchmarks/peers/requirements.txt .venv-peers/pyvenv.cfg
	.venv-peers/$(BIN)/python -m pip install -r $<
	touch $@
