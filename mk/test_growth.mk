# How the library's work and memory grow with each thing that a caller can have more of.

GROWTH_SOURCES := $(wildcard tests/growth/*.c) $(CPU_SUPPORT_SOURCES)

$(BUILD)/count-growth: $(call objects,$(GROWTH_SOURCES)) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK_TESTS)

# In this build, the library calls the test's counters.
ifdef COUNTS_WORK
LIBRARY_FLAGS += -fsanitize-coverage=trace-pc -fno-builtin-memcmp
LIBRARY_LIBS += $(foreach function,memcpy memmove memset memcmp,-Wl,--wrap=$(function))
endif

.PHONY: test-growth
test-growth: ## count how work and memory grow, and fail if that is faster than in proportion
	+$(MAKE) BUILD=$(BUILD)/growth CUDA=0 OPENMP=0 RUNNER=builtin CFLAGS=-O0 COUNTS_WORK=1 PORTABLE_ONLY=1 \
	    $(BUILD)/growth/count-growth
	$(BUILD)/growth/count-growth $(TEST_ARGS)
