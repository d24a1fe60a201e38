# The checks of the docs.

# MPI is optional, so the page on it is checked with its tests.
MPI_PAGES := docs/mpi.md
DOCS_TOOLS = LIBRARY='$(USE_LIBRARY)' COMPILE='$(CC) -std=c11 -Wall -Wextra -Wpedantic -Werror \
    $(CFLAGS) -Iinclude -Itests/docs $(EMULATOR_INCLUDE) $(OPENBLAS_FLAGS)'

.PHONY: test-docs
test: test-docs
test-docs: $(BUILD)/liboptim.so | need-openblas ## compile the docs' C code, and check their links and make targets
	@$(DOCS_TOOLS) tests/docs/self_test.sh
	@$(DOCS_TOOLS) tests/docs/check.sh README.md $(filter-out $(MPI_PAGES),$(wildcard docs/*.md))
