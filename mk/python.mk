# The Python package.

# PyTorch takes gigabytes, so this environment is in the cache, under a name that follows its
# requirements. PYTHON_ENV names an environment of your own that already has them.
PYTHON_REQUIREMENTS := tests/python/dropin/requirements.txt
PYTHON_KEY := $(shell cat $(wildcard $(PYTHON_REQUIREMENTS) python/build-requirements.txt \
    scripts/lint-requirements.txt) /dev/null | cksum | cut -d' ' -f1)
CACHED_PYTHON_ENV := $(CACHE)/python-$(PYTHON_KEY)
PYTHON_ENV ?= $(CACHED_PYTHON_ENV)
PYTHON_SETUP := $(call env_for,$(PYTHON_ENV)/bin/python,$(CACHED_PYTHON_ENV))
IN_PYTHON_ENV = $(PYTHON_ENV)/bin/python -m
$(CACHED_PYTHON_ENV)/installed: REQUIREMENTS = $(PYTHON_REQUIREMENTS)

# The extension module, liboptim._C. It is built against the headers of PYTHON, and serves any other
# Python too. DLPACK_INCLUDE names a folder with dlpack.h, which otherwise is downloaded.
BUILD_PYTHON := $(or $(PYTHON),python3)
DLPACK_VENV := $(BUILD)/dlpack-venv
$(DLPACK_VENV)/installed: python/build-requirements.txt
EXTENSION_SETUP := need-python-headers $(if $(DLPACK_INCLUDE),,$(DLPACK_VENV)/installed)
python_path = $(shell $(1) -c 'import sysconfig; print(sysconfig.get_path("$(2)"))')
EXTENSION_FLAGS = -isystem $(call python_path,$(BUILD_PYTHON),include) -isystem \
    $(or $(DLPACK_INCLUDE),$(call python_path,$(DLPACK_VENV)/bin/python,platlib)/tvm_ffi/include/dlpack)

EXTENSION_OBJECTS := $(call objects,$(wildcard python/extension/*.c))
# It writes traces with the code that writes checkpoints. setup.py lists these too.
FILE_OBJECTS := $(call objects,src/base/error.c $(addprefix src/base/os/,output_file.c access_rules.c failure.c))
$(EXTENSION_OBJECTS): PROGRAM_FLAGS = -Isrc -fPIC -fvisibility=hidden $(EXTENSION_FLAGS)
$(EXTENSION_OBJECTS): | $(EXTENSION_SETUP)

# To run the package from the source tree, depend on PYTHON_PACKAGE and put PYTHON_PATH in PYTHONPATH.
# That folder has the module among links to the sources, so that each build has its own.
PYTHON_PATH := $(BUILD)/python/linked
PYTHON_PACKAGE := $(PYTHON_PATH)/liboptim/_C.abi3.so
PYTHON_SOURCES := $(wildcard python/liboptim/*.py) python/liboptim/torch
$(PYTHON_PACKAGE): $(EXTENSION_OBJECTS) $(FILE_OBJECTS) $(PYTHON_SOURCES)
	$(SAY)
	$(Q)ln -sfr $(PYTHON_SOURCES) $(BUILD)/liboptim.so $(BUILD)/_info.so $(@D)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) -shared $(EXTENSION_OBJECTS) $(FILE_OBJECTS) -ldl -o $@

.PHONY: python-package
python-package: $(PYTHON_PACKAGE) $(BUILD)/liboptim.so $(BUILD)/_info.so ## build the package for PYTHONPATH=build/python/linked
