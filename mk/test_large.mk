# The tests of large sizes.

LARGE_SOURCES := $(wildcard tests/large/*.c) $(CPU_SUPPORT_SOURCES)
$(call objects,$(LARGE_SOURCES)): | $(RUNNER_NEEDS_$(RUNNER))

$(BUILD)/test-sizes: $(call objects,$(LARGE_SOURCES)) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK_TESTS)

.PHONY: test-large
test-large: $(BUILD)/test-sizes test-growth ## test 2^31 elements, a million tensors and a million steps, in 13 GB
	$< $(ONE_AT_A_TIME) $(TEST_ARGS)
