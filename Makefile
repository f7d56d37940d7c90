PYTHON ?= python3
PEER_PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

PEERS := .venv-peers
SEQIO := .venv-seqio

.PHONY: demo test test-seqio lint benchmark setup lock

demo: $(READY)
	$(BIN)/mbr-jax translate examples/news.en -m google-t5/t5-small --langs en-de

test: $(READY)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-seqio: $(SEQIO)/.ready
	$(SEQIO)/bin/python -c 'import seqio'
	$(SEQIO)/bin/pytest tests/with_seqio

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: $(READY) $(PEERS)/.ready
	$(BIN)/python -m benchmarks --peers $(PEERS)/bin/python $(ARGS)

setup: $(READY)

$(READY): requirements.lock
$(SEQIO)/.ready: requirements-seqio.lock
$(READY) $(SEQIO)/.ready: pyproject.toml
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit("Needs Python 3.11 to 3.13: make PYTHON=python3.12")'
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-deps --requirement $(filter %.lock,$^) --editable .
	touch $@

$(PEERS)/.ready: benchmarks/requirements.txt
	$(PEER_PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement $<
	touch $@

LOCK := $(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate
lock: $(READY)
	$(BIN)/pip install --quiet uv
	$(LOCK) --output-file requirements.lock
	$(LOCK) --extra seqio --output-file requirements-seqio.lock
