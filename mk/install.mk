# Installing and uninstalling.

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include

# A relative folder, such as LIBDIR=lib64, is taken from PREFIX.
from_prefix = $(if $(filter /%,$(firstword $(1))),,$(PREFIX)/)$(1)
bindir = $(call from_prefix,$(BINDIR))
libdir = $(call from_prefix,$(LIBDIR))
includedir = $(call from_prefix,$(INCLUDEDIR))
CMAKE_FILES := optim-config.cmake optim-config-version.cmake

# The runtime is named outright, since the program may be linked by another compiler.
OPENMP_RUNTIME = $(if $(OPENMP_FLAG),$(shell $(CC) -fopenmp -\#\#\# -x c /dev/null 2>&1 | \
    tr -d '"' | tr ' ' '\n' | grep -E '^-l(g|i)?omp5?$$|^-L.*llvm' | uniq))

fill = -e 's|@$(1)@|$(subst &,\&,$(subst |,\|,$(2)))|'
FILL_TEMPLATE = sed $(call fill,PREFIX,$(PREFIX)) $(call fill,LIBDIR,$(libdir)) \
    $(call fill,INCLUDEDIR,$(includedir)) $(call fill,VERSION,$(VERSION)) $(call fill,BINDIR,$(bindir)) \
    $(call fill,SONAME,$(SONAME)) $(call fill,SOVERSION,$(SOVERSION)) \
    $(call fill,STATIC_LIBS,$(strip $(OPENMP_RUNTIME) $(LIBRARY_LIBS))) \
    $(call fill,PC_LIBDIR,$(call relocatable,$(libdir))) \
    $(call fill,PC_INCLUDEDIR,$(call relocatable,$(includedir)))

# pkg-config can move only the paths that start with ${prefix}. The ^ anchors the match.
relocatable = $(subst ^,,$(subst ^$(PREFIX)/,$${prefix}/,^$(1)))

ifeq ($(TARGET_SYSTEM),macos)
# The dylib names no folder, so that an install can move.
ADD_RPATH := -e '/^Libs:/s|$$| -Wl,-rpath,"$${libdir}"|'
else ifeq ($(TARGET_SYSTEM),linux)
REFRESH_LOADER_CACHE = if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig || true; fi
endif

.PHONY: install $(ADAPTERS:%=install-%) uninstall
install: all ## install under PREFIX; honours BINDIR, LIBDIR, INCLUDEDIR and DESTDIR
	$(if $(filter /%,$(firstword $(PREFIX))),,$(error PREFIX is '$(PREFIX)', but must be an absolute path))
	install -d "$(DESTDIR)$(includedir)" "$(DESTDIR)$(libdir)/pkgconfig" "$(DESTDIR)$(libdir)/cmake/optim"
	install -d "$(DESTDIR)$(bindir)"
	install -m 755 $(TOOLS:%=$(BUILD)/%) "$(DESTDIR)$(bindir)"
	install -m 644 include/optim.h "$(DESTDIR)$(includedir)"
	install -m 644 $(BUILD)/liboptim.a "$(DESTDIR)$(libdir)"
ifeq ($(TARGET_SYSTEM),windows)
	install -m 755 $(BUILD)/$(SONAME) "$(DESTDIR)$(bindir)"
	install -m 644 $(BUILD)/$(LINK_NAME) "$(DESTDIR)$(libdir)"
else
	install -m 755 $(BUILD)/$(SONAME) "$(DESTDIR)$(libdir)"
	ln -sf $(SONAME) "$(DESTDIR)$(libdir)/$(LINK_NAME)"
endif
	$(Q)umask 022; $(FILL_TEMPLATE) $(ADD_RPATH) packaging/optim.pc.in > "$(DESTDIR)$(libdir)/pkgconfig/optim.pc"
	$(Q)umask 022; for file in $(CMAKE_FILES); do \
	    $(FILL_TEMPLATE) packaging/$$file.in > "$(DESTDIR)$(libdir)/cmake/optim/$$file" || exit; done
	$(Q)$(REFRESH_LOADER_CACHE)

install-mpi: ## install liboptim_mpi too
install-nccl: ## install liboptim_nccl too
$(ADAPTERS:%=install-%): install-%: % install
	install -m 644 include/optim_$*.h "$(DESTDIR)$(includedir)"
	install -m 644 $(BUILD)/liboptim_$*.a "$(DESTDIR)$(libdir)"
	install -m 755 $(BUILD)/liboptim_$*.so.$(SOVERSION) "$(DESTDIR)$(libdir)"
	ln -sf liboptim_$*.so.$(SOVERSION) "$(DESTDIR)$(libdir)/liboptim_$*.so"
	$(Q)umask 022; $(FILL_TEMPLATE) $(call fill,NCCL_FLAGS,$(subst -isystem ,-I,$(strip $(NCCL_FLAGS)))) \
	    $(call fill,NCCL_LIBS,$(NCCL_FOLDER:%=-L%) -l:libnccl.so.2) \
	    packaging/optim-$*.pc.in > "$(DESTDIR)$(libdir)/pkgconfig/optim-$*.pc"
	$(Q)$(REFRESH_LOADER_CACHE)

LIBRARY_NAMES := optim $(ADAPTERS:%=optim_%)

uninstall: ## remove what install, install-mpi and install-nccl put there
	rm -f $(TOOLS:%="$(DESTDIR)$(bindir)/%") $(LIBRARY_NAMES:%="$(DESTDIR)$(includedir)/%.h")
	$(if $(filter windows,$(TARGET_SYSTEM)),rm -f "$(DESTDIR)$(bindir)/$(SONAME)")
	for file in $(foreach end,a so so.$(SOVERSION),$(LIBRARY_NAMES:%=lib%.$(end))) \
	    $(subst _,-,$(LIBRARY_NAMES:%=pkgconfig/%.pc)) \
	    $(SONAME) $(LINK_NAME) $(CMAKE_FILES:%=cmake/optim/%); do rm -f "$(DESTDIR)$(libdir)/$$file" || exit; done
	if [ -d "$(DESTDIR)$(libdir)/cmake/optim" ]; then rmdir "$(DESTDIR)$(libdir)/cmake/optim"; fi
	$(Q)$(REFRESH_LOADER_CACHE)
