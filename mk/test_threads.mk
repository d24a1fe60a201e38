# The test for data races.

RACE_SOURCES := $(wildcard tests/threads/*.c) $(CPU_SUPPORT_SOURCES)
$(call objects,$(RACE_SOURCES)): | $(RUNNER_NEEDS_$(RUNNER))

$(BUILD)/test-races: $(call objects,$(RACE_SOURCES)) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK_TESTS)

RACES := $(BUILD)/threads/test-races

# Without optimization, no access is left out and the loops compile in a moment.
.PHONY: test-threads
test-threads: ## run two optimizers on two threads under ThreadSanitizer
	+$(MAKE) BUILD=$(BUILD)/threads CUDA=0 PORTABLE_ONLY=1 RUNNER=builtin CFLAGS='-O0 -g -fsanitize=thread' $(RACES)
	TSAN_OPTIONS=halt_on_error=1 $(RACES) --no-fork 'races/*'
	! TSAN_OPTIONS=halt_on_error=1 $(RACES) --no-fork 'planted/*' 2> $(RACES).log
	grep 'SUMMARY: ThreadSanitizer: data race' $(RACES).log
