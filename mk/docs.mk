# The tables in the docs that are generated, and the checks of the docs.

# MPI is optional, so the page on it is checked with its tests.
MPI_PAGES := docs/mpi.md
DOCS_TOOLS = LIBRARY='$(USE_LIBRARY)' COMPILE='$(CC) -std=c11 -Wall -Wextra -Wpedantic -Werror \
    $(CFLAGS) -Iinclude -Itests/docs $(EMULATOR_INCLUDE) $(OPENBLAS_FLAGS)'

TABLE_SOURCES := tests/tools/support_tables.c tests/support/device_cpu.c \
    $(addprefix tests/suite/combinations/,choices.c refusals.c)
$(call objects,$(TABLE_SOURCES)): | $(RUNNER_NEEDS_$(RUNNER))

$(BUILD)/support-tables: $(call objects,$(TABLE_SOURCES)) $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) $(filter %.o,$^) $(USE_LIBRARY) -o $@

$(BUILD)/support.md: docs/support.md $(BUILD)/support-tables
	$(Q)$(BUILD)/support-tables < $< > $@

.PHONY: docs test-docs
docs: $(BUILD)/support.md ## make the tables of docs/support.md anew
	cp $< docs/support.md

test: test-docs
test-docs: $(BUILD)/liboptim.so $(BUILD)/support.md | need-openblas need-c++ ## compile the docs' code, and check their links and make targets
	@diff docs/support.md $(BUILD)/support.md || { echo 'docs/support.md is stale: run make docs'; exit 1; }
	@$(DOCS_TOOLS) tests/docs/self_test.sh
	@CXX='$(CXX) -Iinclude $(OPENBLAS_FLAGS)' LIBRARY='$(USE_LIBRARY) $(OPENBLAS_LIBS)' tests/docs/cxx.sh
	@$(DOCS_TOOLS) tests/docs/check.sh README.md CONTRIBUTING.md $(filter-out $(MPI_PAGES),$(wildcard docs/*.md))
