# Digests of the results of fixed scenarios. Every build and backend must print the same.

DIGEST_SOURCES := tests/tools/digests.c $(CPU_SUPPORT_SOURCES)
$(call objects,$(DIGEST_SOURCES)): | $(RUNNER_NEEDS_$(RUNNER))

$(BUILD)/print-digests$(EXE): $(call objects,$(DIGEST_SOURCES)) $(BUILD)/$(LINK_NAME)
	$(SAY)
	$(Q)$(LINK_TESTS)

$(BUILD)/digests.txt: $(BUILD)/print-digests
	$(Q)$< > $@

DIGESTS ?= $(BUILD)/digests.txt

# Every second digest is of extreme values, some of them right on the flushing boundary.
PICK_DIGESTS = grep -Ex '[0-9a-f]{16}' $(if $(ORDINARY_ONLY),| sed -n 'p;n')

.PHONY: test-same-bits
test-same-bits: $(BUILD)/print-digests
	$(EMULATOR) $< | $(PICK_DIGESTS) > $(BUILD)/digests.found
	test -s $(BUILD)/digests.found
	cat $(DIGESTS) | $(PICK_DIGESTS) | cmp - $(BUILD)/digests.found
