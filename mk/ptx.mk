# nvcc's output on the interpreter in tests/emulator/ptx. The build's own objects are linked to the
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
