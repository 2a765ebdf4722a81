PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check

.PHONY: demo test test-slow test-agents test-agents-all test-flags test-browser test-install test-sinks check bench soak fuzz wheelhouse lock bubblewrap

demo: .venv/runtime.done bubblewrap
	$(BIN)/bernstein demo

test: .venv/dev.done bubblewrap
	$(BIN)/pytest -q -n auto

test-slow: .venv/dev.done bubblewrap
	$(BIN)/pytest -q -n auto -m slow

# test-slow, test-browser, test-agents, test-install and test-action in one run, which keeps every core busy.
# Many of these tests wait for a download or a time limit, so there is one more worker than there are cores.
.PHONY: test-long test-tools
test-long: .venv/dev.done bubblewrap test-tools
	$(BIN)/pytest -q -n $$(($$(nproc) + 1)) -m "slow or browser or agents or install or action"

test-tools: .agents/done .action/done .commitlint/done .cosign/done
	@sh scripts/set-up.sh chromium
	@sh scripts/set-up.sh gpg
	@sh scripts/set-up.sh databases
	@sh scripts/set-up.sh tmux

# The real Claude Code, Codex and Gemini CLI, at the versions in tests/real_agents/package.json.
test-agents: .venv/dev.done bubblewrap .agents/done
	@sh scripts/set-up.sh tmux
	$(BIN)/pytest -q -n auto -m agents

# Every program that can be end-to-end, and all of test-flags. Needs micromamba and 10 GB.
# It rewrites src/bernstein/agents/tested/, and the table in docs/catalog.md even if a test fails.
FLAGS := .agents/flags
FLAGS_PYTHON := $(patsubst tests/flags/python/%.txt,$(FLAGS)/%/pyvenv.done,$(wildcard tests/flags/python/*.txt))
THEN_THE_TABLE := ; status=$$?; $(BIN)/python scripts/write_agent_table.py && exit $$status
PYTHON_AGENTS := $(patsubst tests/real_agents/python/%.txt,.agents/python/%/done,$(wildcard tests/real_agents/python/*.txt))
test-agents-all: .venv/dev.done bubblewrap .agents/done .agents/more/done $(PYTHON_AGENTS) $(FLAGS)/npm.done $(FLAGS_PYTHON)
	$(BIN)/pytest -v -m "all_agents or flags" $(THEN_THE_TABLE)

# The web page in Chromium. SCREENSHOTS=folder keeps a picture of each state.
test-browser: .venv/dev.done bubblewrap
	@sh scripts/set-up.sh chromium
	$(BIN)/pytest -q -m browser

# Installs from a wheel and from a git URL, and runs a plan on a real project. Needs a package index.
test-install: .venv/dev.done bubblewrap
	$(BIN)/pytest -q -n auto -m install

# The real MinIO and Azurite, in a network of their own. Needs micromamba, mamba or conda.
test-sinks: .venv/dev.done bubblewrap .sinks/done
	bwrap --dev-bind / / --unshare-net --die-with-parent $(BIN)/pytest -q -m sinks tests/admin/sinks

# An independent C2SP witness, in a network of its own. Needs micromamba and PyPI.
.PHONY: test-witnesses
test-witnesses: .venv/dev.done bubblewrap .peers/witness/done
	bwrap --dev-bind / / --unshare-net --die-with-parent $(BIN)/pytest -q -m witnesses tests/admin/witnessing

.peers/witness/done: tests/admin/witnessing/install.sh tests/admin/witnessing/conda.txt tests/admin/witnessing/python.txt
	sh $< $(@D)
	@touch $@

# Signing with the real Vault, in a network of its own. Needs micromamba and 500 MB.
.PHONY: test-vault
test-vault: .venv/dev.done bubblewrap .vault/done
	bwrap --dev-bind / / --unshare-net --die-with-parent $(BIN)/pytest -q -m vault tests/identity/signers

.vault/done:
	@command -v micromamba >/dev/null || { echo "Install micromamba, and run make again." >&2; exit 1; }
	rm -rf $(@D) && micromamba create -y -q -p $(abspath $(@D)) --override-channels -c conda-forge vault=2.0.1
	@touch $@

# A real LiteLLM proxy and a real llama-server, in a network of their own. Needs micromamba, PyPI, Hugging Face and 3 GB.
.PHONY: test-servers
test-servers: .venv/dev.done bubblewrap .agents/done .servers/done
	bwrap --dev-bind / / --unshare-net --die-with-parent $(BIN)/pytest -q -m servers tests/servers

.servers/done: tests/servers/install.sh tests/servers/conda.txt tests/servers/python.txt tests/servers/convert_model.py
	sh $< $(@D)
	@touch $@

# The real Prometheus and promtool, in a network of their own. Needs apt, or both programs on PATH.
.PHONY: test-monitoring
test-monitoring: .venv/dev.done bubblewrap .monitoring/done
	bwrap --dev-bind / / --unshare-net --die-with-parent $(BIN)/pytest -q -m monitoring tests/monitoring

.monitoring/done: tests/monitoring/install.sh
	rm -rf $(@D) && sh $< $(@D)
	@touch $@

# Real projects in five languages, with their toolchains. Needs Debian 12, micromamba, PyPI, npm and 6 GB.
.PHONY: test-projects
test-projects: .venv/dev.done bubblewrap .projects/tools/done
	$(BIN)/pytest -v -m projects

.PHONY: bench-projects
bench-projects: .venv/dev.done bubblewrap .projects/tools/done
	$(BIN)/python -m benchmarks.warm_checks

.projects/tools/done: tests/projects/conda.txt
	@command -v micromamba >/dev/null || { echo "Install micromamba, and run make again." >&2; exit 1; }
	rm -rf $(@D) && micromamba create -y -q -p $(abspath $(@D)) --override-channels -c conda-forge -f $<
	@touch $@

# A real Docker daemon and a real one-node Kubernetes, in namespaces of their own. Needs root, apt and micromamba.
.PHONY: test-cluster
test-cluster: .venv/dev.done bubblewrap .cluster/done
	$(BIN)/python tests/cluster/within.py docker,kubernetes $(BIN)/pytest -q -m cluster

.PHONY: bench-cluster bench-agents
bench-cluster: .venv/dev.done bubblewrap .cluster/done
	$(BIN)/python tests/cluster/within.py docker,kubernetes $(BIN)/python benchmarks/back_ends.py

bench-agents: .venv/runtime.done
	$(BIN)/python benchmarks/many_agents.py

.cluster/done: tests/cluster/install.sh tests/cluster/images.py requirements/extras.txt | .venv/dev.done
	sh $< $(@D)
	@touch $@

# action.yml and our workflows through actionlint and shellcheck, and the Action's steps with a real install. Needs micromamba and a package index.
.PHONY: test-action
test-action: .venv/dev.done bubblewrap .action/done
	$(BIN)/pytest -q -m action tests/action

.action/done:
	@command -v micromamba >/dev/null || { echo "Install micromamba, and run make again." >&2; exit 1; }
	rm -rf $(@D) && micromamba create -y -q -p $(abspath $(@D)) --override-channels -c conda-forge actionlint=1.7.12 shellcheck=0.11.0
	@touch $@

.cosign/done:
	@command -v micromamba >/dev/null || { echo "Install micromamba, and run make again." >&2; exit 1; }
	rm -rf $(@D) && micromamba create -y -q -p $(abspath $(@D)) --override-channels -c conda-forge cosign=3.0.4
	@touch $@

# Manifests against their programs' help, MCP servers, and the IaC tools. Needs micromamba and 4 GB.
test-flags: .venv/dev.done bubblewrap .agents/done $(FLAGS)/npm.done $(FLAGS_PYTHON)
	$(BIN)/pytest -q -m flags $(THEN_THE_TABLE)

$(FLAGS)/conda/done: tests/flags/conda.txt
	@command -v micromamba >/dev/null || { echo "Install micromamba, and run make again." >&2; exit 1; }
	rm -rf $(FLAGS) && micromamba create -y -q -p $(abspath $(@D)) --override-channels -c conda-forge -f $<
	@touch $@

# `npm ci` refuses a lock that lacks other platforms' binaries.
$(FLAGS)/npm.done: tests/flags/package.json tests/flags/package-lock.json $(FLAGS)/conda/done
	cp tests/flags/package*.json $(FLAGS)/
	cd $(FLAGS) && PATH="$(abspath $(FLAGS)/conda/bin):$$PATH" npm install --no-audit --no-fund
	@touch $@

$(FLAGS)/%/pyvenv.done: tests/flags/python/%.txt $(FLAGS)/conda/done
	rm -rf $(@D) && $(FLAGS)/conda/bin/uv venv -q --python $(FLAGS)/conda/bin/python $(@D)
	$(FLAGS)/conda/bin/uv pip sync -q --compile-bytecode --python $(@D)/bin/python $<
	@touch $@

check: .venv/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/runtime.done bubblewrap
	$(BIN)/python benchmarks/eight_tasks.py
	$(BIN)/python benchmarks/merge_queue.py
	$(BIN)/python benchmarks/large_repository.py
	$(BIN)/python benchmarks/gateway.py
	$(BIN)/python benchmarks/start_up.py
	$(BIN)/python benchmarks/session_start.py 5 mine
	$(BIN)/python benchmarks/long_log.py
	$(BIN)/python benchmarks/exports.py
	$(BIN)/python benchmarks/task_server.py
	$(BIN)/python benchmarks/retrieval.py
	$(BIN)/python benchmarks/evolve.py
	$(BIN)/python benchmarks/population.py

soak: .venv/runtime.done bubblewrap
	$(BIN)/python benchmarks/soak.py

SECONDS ?= 60
fuzz: .venv/fuzz.done
	for reader in log bundle checkpoint signed stream events; do $(BIN)/python tests/fuzz/fuzz.py $$reader $(SECONDS) || exit 1; done

# docs/mutation.md. ONLY='bernstein.crypto.*' picks mutants. They may write anywhere, so the root is read-only.
.PHONY: mutants
mutants: .venv/dev.done .venv/mutants.done bubblewrap
	@mkdir -p .mutants
	bwrap --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --ro-bind "$$PWD" "$$PWD" --bind .mutants "$$PWD/.mutants" \
		--unshare-all --die-with-parent --clearenv --setenv PATH /usr/bin:/bin --setenv HOME /tmp --setenv LANG C.UTF-8 \
		$(BIN)/mutmut run --max-children 1 $(if $(ONLY),'$(ONLY)')
	$(BIN)/mutmut results | sed '/: not checked/d'

# For this machine. KEY=../vendor.key signs it. An earlier one is never replaced: move it away first.
wheelhouse: .venv/runtime.done
	$(BIN)/bernstein wheelhouse build --source . --output dist/wheelhouse $(if $(KEY),--key "$(KEY)")

# Rewrites docs/reference/, and adds what is new to the snapshots of the public surface.
.PHONY: reference
reference: .venv/dev.done bubblewrap
	$(BIN)/python -m scripts.write_reference
	$(BIN)/python -m tests.surface.snapshot

# Needs uv on PATH.
LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
lock:
	$(LOCK) pyproject.toml --group build -o requirements/runtime.txt
	$(LOCK) pyproject.toml --group build --group dev --extra all -c requirements/runtime.txt -o requirements/dev.txt
	$(LOCK) pyproject.toml --group build --group fuzz -c requirements/runtime.txt -o requirements/fuzz.txt
	$(LOCK) pyproject.toml --group build --extra all -c requirements/dev.txt -o requirements/extras.txt
	$(LOCK) pyproject.toml --group build --group mutants -c requirements/dev.txt -o requirements/mutants.txt

bubblewrap:
	@sh scripts/set-up.sh bubblewrap

$(BIN)/pip:
	@sh scripts/set-up.sh venv $(PYTHON)

.venv/%.done: requirements/%.txt pyproject.toml | $(BIN)/pip
	@[ $* != dev ] || sh scripts/set-up.sh ssh
	$(PIP) install --require-hashes -r $<
	$(PIP) install --no-index --no-deps --no-build-isolation --editable .
	@touch $@

.sinks/done: tests/admin/sinks/install.sh tests/admin/sinks/package.json tests/admin/sinks/package-lock.json
	@sh scripts/set-up.sh npm
	sh $< .sinks
	@touch $@

.agents/done: tests/real_agents/package.json tests/real_agents/package-lock.json
	@sh scripts/set-up.sh npm
	mkdir -p .agents && cp $^ .agents/
	cd .agents && npm ci --no-audit --no-fund
	@touch $@

.commitlint/done: tests/commitlint/package.json tests/commitlint/package-lock.json
	@sh scripts/set-up.sh npm
	mkdir -p $(@D) && cp $^ $(@D)/
	cd $(@D) && npm ci --no-audit --no-fund
	@touch $@

.agents/runtime/done: tests/real_agents/conda.txt
	@command -v micromamba >/dev/null || { echo "Install micromamba, and run make again." >&2; exit 1; }
	rm -rf $(@D) && micromamba create -y -q -p $(abspath $(@D)) --override-channels -c conda-forge -f $<
	@touch $@

# As for test-flags, the lock lacks other platforms' binaries. Entries for them without a version make npm fail.
.agents/more/done: tests/real_agents/more/package.json tests/real_agents/more/package-lock.json | .agents/runtime/done
	mkdir -p $(@D) && cp $^ $(@D)/
	cd $(@D) && PATH="$(abspath .agents/runtime/bin):$$PATH" npm install --no-audit --no-fund
	@touch $@

.agents/python/%/done: tests/real_agents/python/%.txt | .agents/runtime/done
	rm -rf $(@D) && .agents/runtime/bin/uv venv -q --python .agents/runtime/bin/python $(@D)
	.agents/runtime/bin/uv pip sync -q --compile-bytecode --python $(@D)/bin/python $<
	@touch $@
