# A build with the oldest toolkit that is supported.

OLDEST_CUDA := 12.0
FETCHED_CUDA := $(CACHE)/cuda-$(OLDEST_CUDA)

# OLDEST_CUDA_HOME names one that you already have.
OLDEST_CUDA_HOME ?= $(FETCHED_CUDA)

$(FETCHED_CUDA)/ready: CONDA_PACKAGES = cuda-version=$(OLDEST_CUDA) cuda-nvcc-impl cuda-cudart-static

.PHONY: test-oldest-cuda
test-oldest-cuda: $(if $(filter $(FETCHED_CUDA),$(OLDEST_CUDA_HOME)),$(FETCHED_CUDA)/ready) ## build with CUDA 12.0, from conda-forge
	+$(MAKE) BUILD=$(BUILD)/oldest-cuda CUDA=1 NVCC=$(OLDEST_CUDA_HOME)/bin/nvcc CFLAGS=-O0 PORTABLE_ONLY=1 \
	    $(if $(filter file,$(origin CUDA_ARCHS)),CUDA_ARCHS=90) all
	$(BUILD)/oldest-cuda/optim-info
