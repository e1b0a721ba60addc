# Any Python 3 with pip. It only installs uv, which provides the Python of .python-version.
PYTHON ?= python3
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
EXE := $(if $(filter Windows_NT,$(OS)),.exe)
BIN := $(CURDIR)/.venv/$(SCRIPTS)
UV := .uv/$(SCRIPTS)/uv$(EXE)
# DVC's stages call `plantflow`, so it has to be on the path.
export PATH := $(BIN):$(PATH)
# uv compiles nothing ahead, so without this every stage would compile its libraries anew.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := PYTHONPATH="$(CURDIR)/tests/startup" "$(BIN)/pytest" -n 2 --dist loadgroup

.PHONY: run test test-fast lint lint-js install lock

run: install
	"$(BIN)/plantflow" prepare
	"$(BIN)/dvc" repro
	"$(BIN)/plantflow" scores

test: lint lint-js
	$(PYTEST)

test-fast: lint
	$(PYTEST) -m "not slow"

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/lint-imports" --no-cache
	"$(BIN)/mypy"

lint-js:
ifeq ($(shell command -v npm),)
	@echo "SKIPPED: ESLint and tsc need Node.js 26 on the path."
else
	npm ci
	npm run lint
endif

install: .venv/installed

lock: $(UV)
	$(UV) pip compile --quiet pyproject.toml --all-extras --universal --upgrade --no-annotate \
		--custom-compile-command "make lock" --output-file constraints.txt

# Run outside the checkout, where pyenv would require the version in .python-version.
$(UV): constraints.txt
	cd .. && $(PYTHON) -m venv --clear "$(CURDIR)/.uv"
	.uv/$(SCRIPTS)/python -m pip install -qq --constraint constraints.txt uv

# .venv is cleared only if its interpreter is missing or stale, so DVC plug-ins survive an update.
.venv/created: .python-version .venv/$(SCRIPTS)/python$(EXE) | $(UV)
	$(UV) venv --clear .venv
	echo > $@

.venv/$(SCRIPTS)/python$(EXE):

.venv/installed: .venv/created pyproject.toml constraints.txt | $(UV)
	$(UV) pip install --python .venv --constraint constraints.txt --editable ".[dev]"
	echo > $@
