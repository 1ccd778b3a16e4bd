VENV := .venv

.PHONY: run test test-quick install lint benchmark generators test-generators

run: $(VENV)/.run
	$(VENV)/bin/python run.py

test: install
	@echo "All tests take about twenty minutes. 'make test-quick' runs those that are not marked slow, in under two minutes."
	OMP_NUM_THREADS=1 $(VENV)/bin/python -m pytest -n auto --dist loadfile $(TESTS)

test-quick: install
	OMP_NUM_THREADS=1 $(VENV)/bin/python -m pytest -n auto -m 'not slow' $(TESTS)

install: $(VENV)/.test

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

benchmark: install
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[benchmark]'
	$(VENV)/bin/python -m benchmarks

generators: install
	$(VENV)/bin/python -m simulation.install

test-generators: generators
	$(VENV)/bin/python -m pytest -m generators

$(VENV)/.python: .python-version
	@PYTHON='$(PYTHON)' tools/create-venv $(VENV)
	@touch $@

$(VENV)/.run: pyproject.toml constraints.txt $(VENV)/.python
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.test: pyproject.toml constraints.txt $(VENV)/.python
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[test,onnx]'
	touch $@ $(VENV)/.run
