# The libraries that fill the table of collectives. mpi.mk and nccl.mk name each one's objects, and
# the ADAPTER_LIBS that it links.

ADAPTERS := mpi nccl
ADAPTER_STEMS := $(ADAPTERS:%=$(BUILD)/liboptim_%)

$(ADAPTER_STEMS:%=%.so.$(VERSION)): %.$(VERSION): $(BUILD)/liboptim.so
	$(SAY)
	$(Q)$(LINK) -shared -Wl,-soname,$(*F).$(VERSION_MAJOR),--version-script=packaging/liboptim.map,--as-needed \
	    $(filter %.o,$^) -L$(BUILD) -loptim -Wl,-rpath,'$$ORIGIN' $(ADAPTER_LIBS) -o $@

$(ADAPTER_STEMS:%=%.so): %: %.$(VERSION)
	$(Q)ln -sf $(<F) $@.$(VERSION_MAJOR)
	$(Q)ln -sf $(@F).$(VERSION_MAJOR) $@

$(ADAPTER_STEMS:%=%.a): %.a:
	$(SAY)
	$(Q)$(call archive,$(filter %.o,$^),$(BUILD)/obj/$(*F).o)
