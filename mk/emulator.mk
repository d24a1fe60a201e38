# The CUDA backend and its tests on tests/emulator, which takes the place of a GPU and of nvcc.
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
EMULATOR_SELF_TESTS := $(wildcard tests/emulator/self_test/*.cpp)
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

$(BUILD)/liboptim_nccl.so.$(VERSION): $(BUILD)/libnccl.so.2
$(BUILD)/$(SHARED_FILE): $(CUDA_STAND_IN)
$(TOOLS:%=$(BUILD)/%): | $(CUDA_STAND_IN)

$(BUILD)/test-emulated: $(call objects,$(CUDA_TEST_SOURCES) $(wildcard tests/gpu/emulated/*.c)) \
    $(EMULATOR_SELF_TESTS:%=$(BUILD)/obj/%.o)

# This one takes as long as all the others, so `make -j` runs it beside them.
LONGEST_TEST := published/amsgrad_finds_*

test-emulated-longest: $(BUILD)/test-emulated
	$(if $(TEST_ARGS),,$< '$(LONGEST_TEST)')

test-emulated-unit: $(BUILD)/test-emulated
	$< $(or $(TEST_ARGS),'!$(LONGEST_TEST)')
endif
