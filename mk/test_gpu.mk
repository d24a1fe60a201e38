# The checks of the CUDA backend: without a card, and on one.

# -- tests/suite and tests/gpu on the CUDA backend, with whichever runtime CUDA_INCLUDE and CUDA_LIBS name.

CUDA_TEST_SOURCES := $(SUITE_SOURCES) $(wildcard tests/gpu/*.c) tests/support/device_cuda.c
CUDA_DIGEST_SOURCES := $(subst device_cpu,device_cuda,$(DIGEST_SOURCES))

$(BUILD)/obj/tests/gpu/%.o $(BUILD)/obj/tests/support/device_cuda.o: TEST_FLAGS += $(CUDA_INCLUDE)

$(BUILD)/test-cuda: $(call objects,$(CUDA_TEST_SOURCES))
$(BUILD)/print-digests-cuda: $(call objects,$(CUDA_DIGEST_SOURCES))
$(BUILD)/test-cuda $(BUILD)/print-digests-cuda $(BUILD)/test-emulated: TEST_LIBS = $(CUDA_LIBS)

.PHONY: test-cuda-same-bits
test-cuda-same-bits: $(BUILD)/print-digests-cuda $(DIGESTS)
	$< > $(BUILD)/digests-cuda.txt
	grep -Ex '[0-9a-f]{16}' $(BUILD)/digests-cuda.txt > $(BUILD)/digests-cuda.found
	grep -Ex '[0-9a-f]{16}' $(DIGESTS) | cmp - $(BUILD)/digests-cuda.found

# -- The CUDA backend and its tests on tests/emulator, which takes the place of a GPU and of nvcc.
# `$(EMULATED_MAKE) $(EMULATED)/NAME` builds any CUDA program against it.

EMULATED := $(BUILD)/emulated
EMULATOR_INCLUDE := -Itests/emulator/include
EMULATED_MAKE = $(MAKE) BUILD=$(EMULATED) CUDA=0 RUNNER=builtin CFLAGS='$(SANITIZE)' \
    DIGESTS=$(DIGESTS) GPU_OBJECTS='$(GPU_SOURCES:%=$(EMULATED)/obj/%.o)' \
    CUDA_INCLUDE=$(EMULATOR_INCLUDE) CUDA_STAND_IN=$(EMULATED)/libcuda.so.1 \
    CUDA_LIBS='$(EMULATED)/libcuda.so.1 -Wl,-rpath,$(abspath $(EMULATED)) -lstdc++ -ldl'

.PHONY: test-gpu-emulated test-emulated-unit test-emulated-longest
test-gpu-emulated: $(DIGESTS) | need-c++ ## run the tests on the CUDA backend, with no GPU or nvcc
	+$(EMULATED_MAKE) test-emulated-longest test-emulated-unit test-cuda-same-bits

# Just the tests that TEST_ARGS names.
.PHONY: test-emulated-only
test-emulated-only: | need-c++
	+$(EMULATED_MAKE) test-emulated-unit

EMULATOR_SOURCES := $(wildcard tests/emulator/*.cpp)
NCCL_STAND_IN_SOURCES := $(wildcard tests/emulator/nccl/*.cpp)
# The emulator comes first, since it has its own gpu/vendor/instructions.cuh.
EMULATOR_LANGUAGE := -std=c++17 -fno-exceptions -fno-rtti $(EMULATOR_INCLUDE) -Iinclude -Isrc
# Like nvcc, this includes the runtime's header unasked.
CUDA_AS_CXX := -x c++ -D__CUDACC__ -include cuda_runtime.h

ifdef CUDA_STAND_IN
COMPILE_CXX = $(CXX) $(EMULATOR_LANGUAGE) $(filter-out %-prototypes,$(WARNINGS)) $(CPPFLAGS) \
    $(CFLAGS) $(EXACT_MATH) -fPIC -MMD -MP

# Every thread of every block runs this code, so it is worth optimizing. ASan covers its pointers.
$(BUILD)/obj/%.cu.o: %.cu $(SETTINGS_FILE)
	$(SAY)
	$(Q)$(COMPILE_CXX) -O2 -fno-sanitize=pointer-overflow -fvisibility=hidden $(CUDA_AS_CXX) -c $< -o $@

$(BUILD)/obj/%.cpp.o: %.cpp $(SETTINGS_FILE)
	$(SAY)
	$(Q)$(COMPILE_CXX) $(PROGRAM_FLAGS) -c $< -o $@

# These two change stacks behind the sanitizers' back, hundreds of millions of times.
$(BUILD)/obj/tests/emulator/fiber.cpp.o $(BUILD)/obj/tests/emulator/scheduler.cpp.o: \
    PROGRAM_FLAGS = -O2 -fno-sanitize=all -fno-semantic-interposition

# It has the driver's name, since the CPU backend looks for that.
$(CUDA_STAND_IN): $(EMULATOR_SOURCES:%=$(BUILD)/obj/%.o)
	$(SAY)
	$(Q)$(CXX) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(@F),-Bsymbolic-functions $^ -pthread -o $@

$(BUILD)/libnccl.so.2: $(NCCL_STAND_IN_SOURCES:%=$(BUILD)/obj/%.o) $(CUDA_STAND_IN)
	$(SAY)
	$(Q)$(CXX) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(@F) $(filter %.o,$^) $(CUDA_LIBS) -pthread -o $@

$(BUILD)/liboptim_nccl.so.$(SOVERSION): $(BUILD)/libnccl.so.2
$(BUILD)/$(SONAME) $(PACKAGED_LIBRARY): $(CUDA_STAND_IN)
$(TOOLS:%=$(BUILD)/%): | $(CUDA_STAND_IN)

$(BUILD)/test-emulated: $(call objects,$(CUDA_TEST_SOURCES) $(wildcard tests/gpu/emulated/*.c))

# This one takes as long as all the others, so `make -j` runs it beside them.
LONGEST_TEST := published/amsgrad_finds_*

test-emulated-longest: $(BUILD)/test-emulated
	$(if $(TEST_ARGS),,$< '$(LONGEST_TEST)')

test-emulated-unit: $(BUILD)/test-emulated
	$< $(or $(TEST_ARGS),'!$(LONGEST_TEST)')
endif

# -- The tests of sharding on GPUs. MPI starts their ranks.

NCCL_TESTS := $(call rank_objects,tests/nccl/over_nccl.c tests/nccl/test_nccl.c tests/mpi/gpu/test_gpus.c \
    tests/support/device_cuda.c $(if $(CUDA_STAND_IN),$(wildcard tests/nccl/emulated/*.c)))

$(BUILD)/test-nccl: $(RANK_TESTS) $(NCCL_TESTS) $(BUILD)/liboptim_nccl.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_NCCL) $(MPI_LIBS) -o $@

# It needs no MPI.
$(call objects,tests/nccl/own_messages.c): TEST_FLAGS += $(NCCL_FLAGS)
$(BUILD)/test-nccl-own-messages: $(call objects,tests/nccl/own_messages.c $(SUPPORT_SOURCES) \
    $(RUNNER_SOURCES_$(RUNNER)) tests/support/device_cuda.c) $(BUILD)/liboptim_nccl.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_NCCL) $(RUNNER_LIBS_$(RUNNER)) -ldl -o $@

NCCL_PROGRAMS := $(addprefix $(BUILD)/,cuda_loop_nccl bench-nccl test-nccl-own-messages)
GPU_RANK_TESTS := $(addprefix $(BUILD)/,test-nccl test-mpi-cuda)

.PHONY: test-nccl-emulated test-nccl-programs test-nccl-install test-nccl-real
test-nccl-emulated: | need-c++ need-mpi ## test sharding on 1 to 4 emulated GPUs, with a stand-in for NCCL
	+$(EMULATED_MAKE) test-nccl-programs
	@MPIRUN='$(MPIRUN)' tests/nccl/run.sh $(EMULATED)

test-nccl-programs: $(NCCL_PROGRAMS) $(GPU_RANK_TESTS)

# Where there is no NCCL, this takes conda-forge's.
FETCHED_NCCL := $(CACHE)/nccl
$(FETCHED_NCCL)/ready: CONDA_PACKAGES = nccl

test-nccl-install: ## build, link and install liboptim_nccl with the real NCCL, which needs no GPU
	+if $(FINDS_NCCL); then $(MAKE) test-nccl-real; \
	    else $(MAKE) $(FETCHED_NCCL)/ready && $(MAKE) NCCL_HOME=$(FETCHED_NCCL) test-nccl-real; fi

test-nccl-real: all nccl test-nccl-programs | need-pkg-config need-cmake
	@MAKE='$(MAKE_COMMAND)' CUDAToolkit_ROOT='$(CUDA_ROOT)' tests/nccl/install.sh $(BUILD) '$(NCCL_FOLDER)'

# -- Judging the kernels by their machine code, which needs no GPU.

# Not every toolkit has the two programs that read it.
SASS_VENV := $(BUILD)/sass-venv
SASS_SETUP := $(if $(and $(shell command -v cuobjdump),$(shell command -v nvdisasm)),,$(SASS_VENV)/installed $(SASS_VENV)/programs)
WITH_SASS_PROGRAMS = env PATH="$$PATH:$(abspath $(SASS_VENV))/programs"
GPU_REPORT = $(WITH_SASS_PROGRAMS) python3 tools/gpu_report/report.py

$(SASS_VENV)/installed: tools/gpu_report/requirements.txt
$(SASS_VENV)/programs: | $(SASS_VENV)/installed
	ln -sfn $(abspath $(@D))/lib/python*/site-packages/nvidia/cu13/bin $@

.PHONY: gpu-report gpu-reports
ifeq ($(CUDA),1)
gpu-report: $(BUILD)/liboptim.so $(SASS_SETUP) | need-python ## print each kernel's registers and instructions, and fail on a spill; takes GPU_REPORT_ARGS
	$(Q)$(GPU_REPORT) $< $(GPU_REPORT_ARGS)

gpu-reports: $(BUILD)/liboptim.so $(SASS_SETUP) | need-python ## run gpu-report on each of CUDA_ARCHS
	$(Q)for arch in $(CUDA_ARCHS); do $(GPU_REPORT) $< --arch $$arch || exit; done
else
gpu-report gpu-reports:
	$(error $@ needs a build with CUDA, and so nvcc)
endif

# -- nvcc's output on the interpreter in tests/emulator/ptx. The build's own objects are linked to the
# emulator's runtime in place of NVIDIA's, which for that is compiled with NVIDIA's headers.

PTX := $(BUILD)/ptx
INTERPRETER_SOURCES := $(wildcard tests/emulator/ptx/*.cpp)
PTX_PROGRAMS := $(addprefix $(PTX)/,optim-info print-digests cuda_loop $(if $(WHOLE),test-cuda))

.PHONY: test-gpu-ptx
ifeq ($(CUDA),1)
test-gpu-ptx: $(PTX_PROGRAMS) $(PTX)/library.ptx $(PTX)/planted.ptx $(DIGESTS) ## interpret the PTX that nvcc made; WHOLE=1 adds all CUDA tests
	@tests/scripts/ptx.sh $(PTX) $(DIGESTS) $(if $(WHOLE),whole)
else
test-gpu-ptx:
	$(error $@ needs a build with CUDA, and so nvcc)
endif

# It runs where it is built, and link-time optimization lets instructions.cpp into its vector loops.
INTERPRETER_FLAGS := -O2 -ftree-vectorize -march=native -flto -flto-partition=one -fno-strict-aliasing -fno-trapping-math \
    -fno-semantic-interposition $(EXACT_MATH)
INTERPRETER_OBJECTS := $(patsubst %,$(BUILD)/obj/ptx/%.o,$(INTERPRETER_SOURCES) \
    $(filter-out %/fiber.cpp %/scheduler.cpp,$(EMULATOR_SOURCES)))

$(BUILD)/obj/ptx/%.cpp.o: %.cpp $(SETTINGS_FILE) | need-c++
	$(SAY)
	$(Q)$(CXX) -std=c++17 $(CUDA_INCLUDE) -idirafter tests/emulator/include \
	    $(filter-out %-prototypes,$(WARNINGS)) $(INTERPRETER_FLAGS) -fPIC -MMD -MP -c $< -o $@

$(PTX)/libcuda.so.1: $(INTERPRETER_OBJECTS)
	$(SAY)
	$(Q)$(CXX) $(INTERPRETER_FLAGS) -shared -Wl,-soname,$(@F),-Bsymbolic-functions $^ -pthread -o $@

$(PTX)/library.ptx: $(BUILD)/liboptim.so $(SASS_SETUP)
	$(SAY)
	$(Q)$(WITH_SASS_PROGRAMS) cuobjdump -ptx $< > $@

# The test plants a fault in a copy of instructions.cuh, which only nvcc ever compiles.
$(PTX)/planted/gpu/vendor/instructions.cuh: src/gpu/vendor/instructions.cuh
	$(SAY)
	$(Q)sed 's/"mul.rn.ftz.f32/"mul.rz.ftz.f32/' $< > $@ && ! cmp -s $< $@

$(PTX)/planted.ptx: src/gpu/kernels/update.cu $(PTX)/planted/gpu/vendor/instructions.cuh $(PTX)/library.ptx
	$(SAY)
	$(Q)$(NVCC) -I$(PTX)/planted -Iinclude -Isrc -arch=$(LAST_PTX) $(NVCC_DEFAULTS) $(NVCCFLAGS) \
	    $(NVCC_REQUIRED) -ptx $< -o $@.part
	$(Q)cat $(PTX)/library.ptx $@.part > $@

$(PTX)/optim-info: $(call objects,$(INFO_SOURCES))
$(PTX)/print-digests: $(call objects,$(CUDA_DIGEST_SOURCES))
$(PTX)/test-cuda: $(call objects,$(CUDA_TEST_SOURCES))
$(PTX)/cuda_loop: $(call objects,examples/cuda_loop.c)

# An old-style rpath comes before LD_LIBRARY_PATH, where a real driver may be.
$(PTX_PROGRAMS): $(BUILD)/liboptim.a $(PTX)/libcuda.so.1
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(BUILD)/liboptim.a $(PTX)/libcuda.so.1 \
	    -Wl,--disable-new-dtags,-rpath,$(abspath $(PTX)) $(RUNNER_LIBS_$(RUNNER)) -lm -ldl -pthread -o $@

# -- The check on real hardware, and its rehearsal on the emulator.

# A folder of its own, since it needs no Criterion and so has other settings.
GPU_CHECK = MAKE='$(MAKE_COMMAND)' $(CUDA_ROOT:%=CUDA_BIN=%/bin) scripts/gpu-check.sh $(BUILD)/gpu-check

.PHONY: gpu-check gpu-check-rehearsal gpu-check-programs
gpu-check: ## check and time the CUDA backend on a GPU, offline; honours STAGES, OUT and PYTHON
	@$(GPU_CHECK)

gpu-check-rehearsal: $(if $(PYTHON),,$(PYTHON_SETUP)) | need-c++ ## run what gpu-check can with the emulator for a GPU
	+$(EMULATED_MAKE) gpu-check-programs
	@tests/scripts/bare_machine.sh env PYTHON='$(or $(PYTHON),$(PYTHON_ENV)/bin/python)' \
	    $(GPU_CHECK) $(EMULATED)
	@tests/scripts/gpu_programs.sh $(BUILD)/gpu-check $(EMULATED)

# The folder of a package that PYTHON has.
python_folder = $(shell $(BUILD_PYTHON) -c 'import importlib.util as u; print(*u.find_spec("$(1)").submodule_search_locations)' 2>/dev/null)

# Offline, the Python package takes dlpack.h from PyTorch. Without PyTorch nothing would use it.
TORCH_DLPACK = $(addsuffix /include/ATen,$(call python_folder,torch))

# Where the system has no NCCL, PyTorch has brought one. scripts/on-this-machine.sh needs Open MPI.
SYSTEM_NCCL = $(shell $(FINDS_NCCL) && echo yes)
PYTORCHS_NCCL = $(if $(SYSTEM_NCCL),,$(call python_folder,nvidia.nccl))
HAS_NCCL = $(SYSTEM_NCCL)$(PYTORCHS_NCCL)
HAS_MPI = $(shell $(MPIRUN) --version 2>&1 | grep -q 'Open MPI' && DEPS=no scripts/deps.sh mpi 2>/dev/null && echo yes)
GPU_CHECK_PROGRAMS = $(TOOLS) test-cuda print-digests print-digests-cuda cuda_loop bench-memory \
    $(if $(HAS_NCCL),cuda_loop_nccl bench-nccl test-nccl-own-messages) \
    $(if $(HAS_MPI),test-mpi-cuda $(if $(HAS_NCCL),test-nccl))

# In one call, so that with -k none of them needs another to have been built.
gpu-check-programs:
	+$(MAKE) $(PYTORCHS_NCCL:%=NCCL_HOME=%) $(GPU_CHECK_PROGRAMS:%=$(BUILD)/%) \
	    $(if $(TORCH_DLPACK),DLPACK_INCLUDE='$(or $(DLPACK_INCLUDE),$(TORCH_DLPACK))' $(PYTHON_PACKAGE))
