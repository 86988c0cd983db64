# uv provides the Python of .python-version and the libraries. If it is not on the PATH, it is
# installed into .uv with any current Python.
PYTHON ?= $(if $(shell command -v python3),python3,python)
UV := $(or $(shell command -v uv),.uv/bin/uv)

.PHONY: run lab test lint html

run: | $(UV)
	$(UV) run --no-dev qcnb dashboard

lab: | $(UV)
	$(UV) run --no-dev qcnb lab

test: | $(UV)
	$(UV) run pytest --numprocesses=2 --dist=loadfile

lint: | $(UV)
	$(UV) run ruff check .
	$(UV) run ruff format --check .
	$(UV) run mypy
	$(UV) run lint-imports

html: | $(UV)
	$(UV) run python docs/export/notebooks_to_html.py build/html

.uv/bin/uv:
	$(PYTHON) -m pip install --quiet --target .uv uv
