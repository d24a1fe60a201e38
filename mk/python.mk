# The Python package, its wheel and their tests.

# -- The Python package.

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
PYTHON_SOURCES := $(wildcard python/liboptim/*.py) python/liboptim/paddle python/liboptim/torch
$(PYTHON_PACKAGE): $(EXTENSION_OBJECTS) $(FILE_OBJECTS) $(PYTHON_SOURCES) | $(PACKAGED_LIBRARY)
	$(SAY)
	$(Q)ln -sfr $(PYTHON_SOURCES) $(PACKAGED_LIBRARY) $(@D)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) -shared $(EXTENSION_OBJECTS) $(FILE_OBJECTS) -ldl -o $@

.PHONY: python-package
python-package: $(PYTHON_PACKAGE) $(BUILD)/liboptim.so ## build the package for PYTHONPATH=build/python/linked

# -- The wheel for other machines: one for every Python, an old glibc and an old driver.

PYTHON_DIST := $(BUILD)/python/dist

# CUDA 12 runs on drivers from 525 on, and 12.8 is the first that knows all of the usual GPUs.
WHEEL_PACKAGES := sysroot_linux-64=2.17 gcc_impl_linux-64=12 gxx_impl_linux-64=12 \
    cuda-version=12.9 cuda-nvcc-impl cuda-cudart-static
FETCHED_TOOLCHAIN := $(CACHE)/wheel-$(shell echo $(WHEEL_PACKAGES) | cksum | cut -d' ' -f1)
$(FETCHED_TOOLCHAIN)/ready: CONDA_PACKAGES = $(WHEEL_PACKAGES)

# Its GCC would point every library at the toolchain's own folder.
$(FETCHED_TOOLCHAIN)/patched: $(FETCHED_TOOLCHAIN)/ready
	sed -i 's/%{!static:-rpath [^}]*}//' $(@D)/lib/gcc/*/*/specs
	touch $@

# With none, the wheel is built with this machine's compilers, and needs a glibc as new as theirs.
WHEEL_TOOLCHAIN ?= $(if $(and $(filter x86_64,$(ARCH)),$(shell command -v micromamba)),$(FETCHED_TOOLCHAIN))
WHEEL_TOOLS = $(WHEEL_TOOLCHAIN)/bin/x86_64-conda-linux-gnu
WHEEL_SETTINGS = CC=$(WHEEL_TOOLS)-gcc LDSHARED='$(WHEEL_TOOLS)-gcc -shared' \
    NVCC=$(WHEEL_TOOLCHAIN)/bin/nvcc NVCCFLAGS='-ccbin $(WHEEL_TOOLS)-g++' CUDA=$${CUDA:-1}

# WHEEL_ARCHS takes the place of CUDA_ARCHS for the wheel alone.
.PHONY: wheel
wheel: $(PYTHON_SETUP) $(addsuffix /patched,$(filter $(FETCHED_TOOLCHAIN),$(WHEEL_TOOLCHAIN))) | need-python-headers ## build the sdist, and from it a manylinux wheel, in build/python/dist
	rm -rf $(PYTHON_DIST)
	$(if $(WHEEL_TOOLCHAIN),$(WHEEL_SETTINGS)) $(if $(WHEEL_ARCHS),CUDA_ARCHS='$(WHEEL_ARCHS)') LDFLAGS=-s LINK_OPENMP=0 \
	    $(IN_PYTHON_ENV) build --quiet --no-isolation --outdir $(PYTHON_DIST)
	PATH=$(PYTHON_ENV)/bin:$$PATH $(IN_PYTHON_ENV) auditwheel repair --wheel-dir $(PYTHON_DIST) $(PYTHON_DIST)/*.whl
	rm $(PYTHON_DIST)/*-linux_$(ARCH).whl

# -- The tests of the drop-in for PyTorch, and of the programs that read its files.

# The package goes here and not into the environment, which other clones may be using.
PYTHON_SITE := $(abspath $(BUILD))/python/site

.PHONY: test-python test-wheel

# The Trainer allocates its gradients afresh in every step, so keeping freed memory spares page faults.
KEEP_FREED_MEMORY := MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000

TESTED_PROGRAMS := $(TOOLS:%=$(BUILD)/%)
test-python test-wheel test-oldest-torch: export OPTIM_PROGRAMS = $(abspath $(BUILD))
PYTEST = OPTIM_LIBRARY= OMP_WAIT_POLICY=passive $(KEEP_FREED_MEMORY) $(IN_PYTHON_ENV) pytest --quiet

test-python: python-package $(TESTED_PROGRAMS) $(PYTHON_SETUP) ## test the PyTorch drop-in, but for the slowest tests; takes PYTEST_ARGS
	PYTHONPATH=$(abspath $(PYTHON_PATH)) $(PYTEST) -m 'not release and not peers' $(PYTEST_ARGS)

test-wheel: wheel $(TESTED_PROGRAMS) | need-git ## run all the drop-in's tests on the wheel
	rm -rf $(PYTHON_SITE)
	$(IN_PYTHON_ENV) pip install --quiet --no-index --target $(PYTHON_SITE) $(PYTHON_DIST)/*.whl
	PYTHONPATH=$(PYTHON_SITE) $(PYTEST) -m 'not peers' $(PYTEST_ARGS)

# TRL, bitsandbytes and Paddle take over a gigabyte, and PEFT would import bitsandbytes in every test.
# dill, with which datasets hashes its tables, tells an installed module by this folder's name.
PEERS_SITE := $(abspath $(BUILD))/python/peers/site-packages
$(PEERS_SITE)/installed: tests/python/dropin/peer-requirements.txt | $(PYTHON_SETUP)
	rm -rf $(@D)
	$(IN_PYTHON_ENV) pip install --quiet --no-deps --target $(@D) -r $<
	touch $@

# Paddle has a process of its own, since it and PyTorch bring different OpenMP runtimes.
WITH_PEERS = PYTHONPATH=$(abspath $(PYTHON_PATH)):$(PEERS_SITE) HF_HUB_OFFLINE=1
.PHONY: test-peers
test-peers: python-package $(PEERS_SITE)/installed ## test the drop-ins with TRL, and against bitsandbytes and Paddle
	$(WITH_PEERS) $(PYTEST) -m peers $(PYTEST_ARGS)
	$(WITH_PEERS) $(PYTEST) -m peers tests/python/paddle_dropin

# The same wheel, on the oldest Python and PyTorch. The clients need newer ones.
OLDEST_REQUIREMENTS := tests/python/dropin/oldest-requirements.txt
OLDEST_ENV := $(CACHE)/oldest-torch-$(shell cat $(wildcard $(OLDEST_REQUIREMENTS)) /dev/null | cksum | cut -d' ' -f1)
OLDEST_TESTS := 8bit average_start averaged_weights backends backward bitsandbytes contract distributed_checkpoint \
    held_gradients interface offload pytorchs_rows row_steps samples sparse spent_gradients state tensor_clipping tensors
$(OLDEST_ENV)/ready: CONDA_PACKAGES = python=3.10 pip

$(OLDEST_ENV)/has-torch: $(OLDEST_ENV)/ready
	$(@D)/bin/python -m pip install --quiet -r $(OLDEST_REQUIREMENTS)
	touch $@

.PHONY: test-oldest-torch
test-oldest-torch: wheel $(TESTED_PROGRAMS) $(OLDEST_ENV)/has-torch ## test the wheel on Python 3.10 and PyTorch 2.5
	rm -rf $(PYTHON_SITE)-oldest
	$(OLDEST_ENV)/bin/python -m pip install --quiet --no-index --target $(PYTHON_SITE)-oldest $(PYTHON_DIST)/*.whl
	PYTHONPATH=$(PYTHON_SITE)-oldest OPTIM_LIBRARY= OMP_WAIT_POLICY=passive $(OLDEST_ENV)/bin/python -m pytest \
	    --quiet -p no:cacheprovider -m 'not peers' $(OLDEST_TESTS:%=tests/python/dropin/test_%.py) \
	    tests/python/arrays $(addprefix tests/python/programs/,test_commands.py test_record.py)
