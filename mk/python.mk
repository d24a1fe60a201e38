# The Python package.

# PyTorch takes gigabytes, so this environment is in the cache, under a name that follows its
# requirements. PYTHON_ENV names an environment of your own that already has them.
PYTHON_REQUIREMENTS := tests/python/dropin/requirements.txt
PYTHON_KEY := $(shell cat $(wildcard $(PYTHON_REQUIREMENTS) scripts/lint-requirements.txt) /dev/null | \
    cksum | cut -d' ' -f1)
CACHED_PYTHON_ENV := $(CACHE)/python-$(PYTHON_KEY)
PYTHON_ENV ?= $(CACHED_PYTHON_ENV)
PYTHON_SETUP := $(call env_for,$(PYTHON_ENV)/bin/python,$(CACHED_PYTHON_ENV))
IN_PYTHON_ENV = $(PYTHON_ENV)/bin/python -m
$(CACHED_PYTHON_ENV)/installed: REQUIREMENTS = $(PYTHON_REQUIREMENTS)

# The package's own loops. From the source tree, it finds them beside liboptim.so.
$(call objects,python/scan.c): PROGRAM_FLAGS = -fPIC
$(BUILD)/liboptim_scan.so: $(call objects,python/scan.c)
	$(SAY)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) -shared $< -o $@

bench-torch bench-peers: $(BUILD)/liboptim_scan.so

PYTHON_DIST := $(BUILD)/python/dist

.PHONY: wheel
wheel: $(PYTHON_SETUP) ## build the sdist, and from it the wheel, in build/python/dist
	rm -rf $(PYTHON_DIST)
	$(IN_PYTHON_ENV) build --quiet --no-isolation --outdir $(PYTHON_DIST)
