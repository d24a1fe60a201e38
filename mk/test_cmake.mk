# The library in builds that are not ours: inside a CMake project, and under a user's own flags.

.PHONY: test-cmake test-flags
test: test-cmake test-flags

# tests/cmake/launcher.sh says what WHOLE=1 adds.
test-cmake: $(BUILD)/liboptim.a $(BUILD)/digests.txt | need-cmake need-c++ ## compare CMake's build with this one; WHOLE=1 borrows no objects
	@CC='$(CC)' CXX='$(CXX)' WHOLE='$(WHOLE)' OPENMP=$(OPENMP) \
	    DIGEST_PARTS='$(abspath $(call objects,$(DIGEST_SOURCES))) $(RUNNER_LIBS_$(RUNNER))' \
	    NVCC='$(if $(filter 1,$(CUDA)),$(NVCC))' NVCC_FLAGS='$(GENCODE) $(NVCC_DEFAULTS) $(NVCC_REQUIRED)' \
	    ARCHS='$(if $(filter file,$(origin CUDA_ARCHS)),,$(CUDA_ARCHS))' \
	    tests/cmake/run.sh $(abspath $(BUILD)) $(VERSION) $(LIBRARY_OBJECTS:$(BUILD)/obj/%.o=%)

# A library of one object is enough to show what the link adds.
$(BUILD)/fast-math.so: private override LDFLAGS += -Ofast -ffast-math -funsafe-math-optimizations
$(BUILD)/fast-math.so: $(call objects,src/base/bump.c) mk/flags.mk
	$(SAY)
	$(Q)$(LINK) -shared $< -o $@

test-flags: $(BUILD)/fast-math.so $(BUILD)/digests.txt ## test that a user's flags cannot change the bits unnoticed
	@MAKE='$(MAKE_COMMAND)' CC='$(CC)' ARCH=$(ARCH) EXACT_MATH='$(EXACT_MATH)' tests/scripts/flags.sh $(abspath $(BUILD))
