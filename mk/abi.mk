# The descriptions of the ABI in packaging/, and holding the libraries to them. Both need CFLAGS
# with -g, as by default.

ABI_LIBRARIES := liboptim liboptim_mpi

.PHONY: abi test-abi
abi: $(ABI_LIBRARIES:%=$(BUILD)/%.so) | need-abigail ## describe the ABI anew, after adding to it
	for library in $(ABI_LIBRARIES); do \
	    tests/abi/describe.sh $(BUILD)/$$library.so > packaging/$$library.abi || exit; done

test-abi: $(ABI_LIBRARIES:%=$(BUILD)/%.so) | need-abigail ## compare the libraries with their ABI descriptions, and run earlier releases' programs
	$(Q)$(CC) $(LANGUAGE) -fsyntax-only tests/abi/constants.c
	@tests/abi/run.sh $(BUILD)
	@COMPILE='$(CC) $(LANGUAGE) $(EXACT_MATH) $(OPENMP_FLAG)' SOURCES='$(LIBRARY_SOURCES)' \
	    tests/abi/released.sh $(BUILD)
