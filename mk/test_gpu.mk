# tests/suite and tests/gpu on the CUDA backend, with whichever runtime CUDA_INCLUDE and CUDA_LIBS name.

CUDA_TEST_SOURCES := $(SUITE_SOURCES) $(wildcard tests/gpu/*.c) tests/support/device_cuda.c
CUDA_DIGEST_SOURCES := $(subst device_cpu,device_cuda,$(DIGEST_SOURCES))

$(BUILD)/obj/tests/gpu/%.o $(BUILD)/obj/tests/support/device_cuda.o: TEST_FLAGS += $(CUDA_INCLUDE)
$(call objects,$(CUDA_TEST_SOURCES)): | $(RUNNER_NEEDS_$(RUNNER))

$(BUILD)/test-cuda: $(call objects,$(CUDA_TEST_SOURCES))
$(BUILD)/print-digests-cuda: $(call objects,$(CUDA_DIGEST_SOURCES))
$(BUILD)/test-cuda $(BUILD)/print-digests-cuda $(BUILD)/test-emulated: $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK_TESTS) $(CUDA_LIBS)

.PHONY: test-cuda-same-bits
test-cuda-same-bits: $(BUILD)/print-digests-cuda $(DIGESTS)
	$< > $(BUILD)/digests-cuda.txt
	grep -Ex '[0-9a-f]{16}' $(BUILD)/digests-cuda.txt > $(BUILD)/digests-cuda.found
	grep -Ex '[0-9a-f]{16}' $(DIGESTS) | cmp - $(BUILD)/digests-cuda.found
