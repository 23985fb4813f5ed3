PYTHON ?= python3
BIN_DIR ?= $(HOME)/.local/bin
PIP := .venv/bin/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test wheel clients open-webui servers chromium bubblewrap lint install lock

demo: .venv/.installed-demo
	@.venv/bin/librarian demo

# Compiles first: where PYTHONDONTWRITEBYTECODE is set, each process that a test starts would do so.
test: .venv/.installed-dev
	.venv/bin/python -m compileall -q fractal_librarian
	.venv/bin/pytest -q -n auto

wheel: .venv/.installed-dev
	.ci/wheel

# Installs real MCP servers outside .venv. Their tests are skipped if they are missing.
servers: .servers/.installed

.servers/.installed:
	$(PYTHON) -m venv .servers
	.servers/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
		mcp-server-time==2026.10.19 mcp-server-git==2026.10.19
	if command -v npm >/dev/null; then npm install --silent --no-audit --no-fund --ignore-scripts \
		--prefix .servers @modelcontextprotocol/server-filesystem@2026.8.31; fi
	@touch $@

# Installs Debian's Chromium. The console's browser tests are skipped without it.
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo -n)
chromium:
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null || { \
		$(AS_ROOT) apt-get update -qq && $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq --no-install-recommends chromium fonts-dejavu-core; }

# Installs Debian's bubblewrap. Without it, the sandbox tests cover only Landlock.
bubblewrap:
	@command -v bwrap >/dev/null || { \
		$(AS_ROOT) apt-get update -qq && $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq --no-install-recommends bubblewrap; }

# Tests real clients with a scripted model, and runs MCP's conformance suite, which needs npm.
# Each gets its own environment in .clients, because they need different versions of the MCP SDK.
CLIENT_openai_agents := openai-agents==0.30.0
CLIENT_pydantic_ai := 'pydantic-ai-slim[mcp,openai]==2.84.0'
CLIENT_langchain := langchain==1.7.1 langchain-mcp-adapters==0.3.2 langchain-openai==1.8.11
CLIENTS := $(patsubst %,.clients/%/.installed,openai_agents pydantic_ai langchain conformance)
clients: .venv/.installed-dev $(CLIENTS) open-webui
	.venv/bin/pytest -q tests/end_to_end/mcp_clients.py

.clients/conformance/.installed:
	npm install --silent --no-audit --no-fund --prefix $(@D) \
		node@22.24.0 @modelcontextprotocol/conformance@0.1.16
	@touch $@

.clients/%/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-compile $(CLIENT_$*)
	@touch $@

# Tests a real Open WebUI with a scripted model and a scratch data folder. Installs it into
# .open-webui (1.5 GB; needs Python 3.11 or 3.12) unless OPEN_WEBUI is the path of your own.
OPEN_WEBUI ?= .open-webui/bin/open-webui
open-webui: .venv/.installed-dev $(if $(filter .open-webui/%,$(OPEN_WEBUI)),.open-webui/.installed)
	OPEN_WEBUI="$(abspath $(OPEN_WEBUI))" .venv/bin/pytest -q tests/end_to_end/open_webui.py

# Leaves out Open WebUI's local embedding models, which need PyTorch.
.open-webui/.installed:
	$(PYTHON) -m venv .open-webui
	.open-webui/bin/pip install --quiet --no-deps open-webui==0.12.4
	.open-webui/bin/python -c 'from importlib.metadata import requires; print(*requires("open-webui"), sep="\n")' \
		| grep -Ev '^(accelerate|sentence-transformers)|extra ==' > .open-webui/requirements.txt
	.open-webui/bin/pip install --quiet --no-compile --requirement .open-webui/requirements.txt
	@touch $@

lint: .venv/.installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

install: .venv/.installed
	@mkdir -p "$(BIN_DIR)"
	@ln -sf "$(CURDIR)/.venv/bin/librarian" "$(BIN_DIR)/librarian"
	@echo "Linked $(BIN_DIR)/librarian to this checkout."
	@command -v librarian >/dev/null || echo "Add $(BIN_DIR) to your PATH."

# This is the only target that needs uv.
lock:
	uv pip compile -q pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.lock
	uv pip compile -q --group dev --constraint requirements.lock --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements-dev.lock

.venv/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: try make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv

# Leaves out the `models` extra, which is slow to install and not used by the demo.
.venv/.installed-demo: requirements.lock pyproject.toml | .venv/bin/python
	@echo "Installing into .venv ..."
	@$(PIP) --no-compile --constraint requirements.lock --editable '.[semantic]'
	@touch $@

.venv/.installed: requirements.lock pyproject.toml | .venv/bin/python
	@echo "Installing into .venv ..."
	@$(PIP) --no-deps --requirement requirements.lock
	@$(PIP) --no-deps --editable .
	@touch $@ .venv/.installed-demo

.venv/.installed-dev: requirements-dev.lock .venv/.installed
	@$(PIP) --no-deps --requirement requirements-dev.lock
	@touch $@
