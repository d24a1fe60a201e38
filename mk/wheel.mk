# The wheel for other machines: one for every Python, an old glibc and an old driver.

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
