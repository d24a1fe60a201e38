# The Python package, and the tests of its drop-in for PyTorch.

# PyTorch takes gigabytes, so the environment and mypy's reading of it outlive `make clean` and serve
# every clone. PYTHON_ENV names an environment of your own that already has the requirements.
PYTHON_REQUIREMENTS := tests/python/dropin/requirements.txt
PYTHON_KEY := $(shell cat $(wildcard $(PYTHON_REQUIREMENTS) scripts/lint-requirements.txt) /dev/null | \
    cksum | cut -d' ' -f1)
PYTHON_CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/liboptim
CACHED_PYTHON_ENV := $(PYTHON_CACHE)/python-$(PYTHON_KEY)
PYTHON_ENV ?= $(CACHED_PYTHON_ENV)
PYTHON_SETUP := $(filter $(CACHED_PYTHON_ENV)/ready,$(PYTHON_ENV)/ready)
IN_PYTHON_ENV = $(PYTHON_ENV)/bin/python -m

$(CACHED_PYTHON_ENV)/ready: | need-python
	mkdir -p $(@D)
	flock $(@D) sh -c 'python3 -m venv $(@D) && \
	    $(@D)/bin/python -m pip install --quiet -r $(PYTHON_REQUIREMENTS)'
	touch $@

# The package's own loops. From the source tree, it finds them beside liboptim.so.
$(call objects,python/scan.c): PROGRAM_FLAGS = -fPIC
$(BUILD)/liboptim_scan.so: $(call objects,python/scan.c)
	$(SAY)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) -shared $< -o $@

bench-torch bench-peers: $(BUILD)/liboptim_scan.so

# The package goes here and not into the environment, which other clones may be using.
PYTHON_SITE := $(abspath $(BUILD))/python/site
PYTHON_DIST := $(BUILD)/python/dist

.PHONY: wheel test-python test-python-unit test-python-lint
wheel: $(PYTHON_SETUP) ## build the sdist, and from it the wheel, in build/python/dist
	rm -rf $(PYTHON_DIST)
	$(IN_PYTHON_ENV) build --quiet --no-isolation --outdir $(PYTHON_DIST)

test-python: test-python-unit test-python-lint ## test the PyTorch drop-in; takes PYTEST_ARGS

# The Trainer allocates its gradients afresh in every step, so keeping freed memory spares page faults.
KEEP_FREED_MEMORY := MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000

test-python-unit: wheel | need-git
	rm -rf $(PYTHON_SITE)
	$(IN_PYTHON_ENV) pip install --quiet --no-index --target $(PYTHON_SITE) $(PYTHON_DIST)/*.whl
	PYTHONPATH=$(PYTHON_SITE) OPTIM_LIBRARY= OMP_WAIT_POLICY=passive $(KEEP_FREED_MEMORY) \
	    $(IN_PYTHON_ENV) pytest --quiet $(PYTEST_ARGS)

test-python-lint: $(PYTHON_SETUP)
	$(IN_PYTHON_ENV) ruff check python tests/python setup.py
	$(IN_PYTHON_ENV) ruff format --check python tests/python setup.py
	$(IN_PYTHON_ENV) mypy --config-file pyproject.toml --cache-dir $(PYTHON_CACHE)/mypy
