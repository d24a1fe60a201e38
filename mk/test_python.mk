# The tests of the drop-in for PyTorch, on the wheel, and of the programs that read its files.

# The package goes here and not into the environment, which other clones may be using.
PYTHON_SITE := $(abspath $(BUILD))/python/site

.PHONY: test-python test-python-unit test-python-lint
test-python: test-python-unit test-python-lint ## test the PyTorch drop-in; takes PYTEST_ARGS

# The Trainer allocates its gradients afresh in every step, so keeping freed memory spares page faults.
KEEP_FREED_MEMORY := MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000

TESTED_PROGRAMS := $(TOOLS:%=$(BUILD)/%)
test-python-unit test-oldest-torch: export OPTIM_PROGRAMS = $(abspath $(BUILD))

test-python-unit: wheel $(TESTED_PROGRAMS) | need-git
	rm -rf $(PYTHON_SITE)
	$(IN_PYTHON_ENV) pip install --quiet --no-index --target $(PYTHON_SITE) $(PYTHON_DIST)/*.whl
	PYTHONPATH=$(PYTHON_SITE) OPTIM_LIBRARY= OMP_WAIT_POLICY=passive $(KEEP_FREED_MEMORY) \
	    $(IN_PYTHON_ENV) pytest --quiet $(PYTEST_ARGS)

test-python-lint: $(PYTHON_SETUP)
	$(IN_PYTHON_ENV) ruff check python tests/python setup.py
	$(IN_PYTHON_ENV) ruff format --check python tests/python setup.py
	$(IN_PYTHON_ENV) mypy --config-file pyproject.toml --cache-dir $(CACHE)/mypy

# The same wheel, on the oldest Python and PyTorch. The clients need newer ones.
OLDEST_REQUIREMENTS := tests/python/dropin/oldest-requirements.txt
OLDEST_ENV := $(CACHE)/oldest-torch-$(shell cat $(wildcard $(OLDEST_REQUIREMENTS)) /dev/null | cksum | cut -d' ' -f1)
OLDEST_TESTS := 8bit average_start averaged_weights backends backward contract distributed_checkpoint interface offload \
    pytorchs_rows samples sparse spent_gradients state tensor_clipping tensors
$(OLDEST_ENV)/ready: CONDA_PACKAGES = python=3.10 pip

$(OLDEST_ENV)/has-torch: $(OLDEST_ENV)/ready
	$(@D)/bin/python -m pip install --quiet -r $(OLDEST_REQUIREMENTS)
	touch $@

.PHONY: test-oldest-torch
test-oldest-torch: wheel $(TESTED_PROGRAMS) $(OLDEST_ENV)/has-torch ## test the wheel on Python 3.10 and PyTorch 2.5
	rm -rf $(PYTHON_SITE)-oldest
	$(OLDEST_ENV)/bin/python -m pip install --quiet --no-index --target $(PYTHON_SITE)-oldest $(PYTHON_DIST)/*.whl
	PYTHONPATH=$(PYTHON_SITE)-oldest OPTIM_LIBRARY= OMP_WAIT_POLICY=passive $(OLDEST_ENV)/bin/python -m pytest \
	    --quiet -p no:cacheprovider $(OLDEST_TESTS:%=tests/python/dropin/test_%.py) \
	    tests/python/programs/test_record.py
