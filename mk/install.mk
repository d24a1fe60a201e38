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
    $(call fill,INCLUDEDIR,$(includedir)) $(call fill,VERSION,$(VERSION)) \
    $(call fill,SONAME,$(SONAME)) $(call fill,STATIC_LIBS,$(strip $(OPENMP_RUNTIME) $(LIBRARY_LIBS))) \
    $(call fill,PC_LIBDIR,$(call relocatable,$(libdir))) \
    $(call fill,PC_INCLUDEDIR,$(call relocatable,$(includedir)))

# pkg-config can move only the paths that start with ${prefix}. The ^ anchors the match.
relocatable = $(subst ^,,$(subst ^$(PREFIX)/,$${prefix}/,^$(1)))

REFRESH_LOADER_CACHE = if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig || true; fi

.PHONY: install install-mpi uninstall
install: all ## install under PREFIX; honours BINDIR, LIBDIR, INCLUDEDIR and DESTDIR
	$(if $(filter /%,$(firstword $(PREFIX))),,$(error PREFIX is '$(PREFIX)', but must be an absolute path))
	install -d "$(DESTDIR)$(includedir)" "$(DESTDIR)$(libdir)/pkgconfig" "$(DESTDIR)$(libdir)/cmake/optim"
	install -d "$(DESTDIR)$(bindir)"
	install -m 755 $(BUILD)/optim-info "$(DESTDIR)$(bindir)"
	install -m 644 include/optim.h "$(DESTDIR)$(includedir)"
	install -m 644 $(BUILD)/liboptim.a "$(DESTDIR)$(libdir)"
	install -m 755 $(BUILD)/$(SHARED_FILE) "$(DESTDIR)$(libdir)"
	ln -sf $(SHARED_FILE) "$(DESTDIR)$(libdir)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(libdir)/liboptim.so"
	$(Q)umask 022; $(FILL_TEMPLATE) packaging/optim.pc.in > "$(DESTDIR)$(libdir)/pkgconfig/optim.pc"
	$(Q)umask 022; for file in $(CMAKE_FILES); do \
	    $(FILL_TEMPLATE) packaging/$$file.in > "$(DESTDIR)$(libdir)/cmake/optim/$$file" || exit; done
	$(Q)$(REFRESH_LOADER_CACHE)

install-mpi: mpi install ## install liboptim_mpi too
	install -m 644 include/optim_mpi.h "$(DESTDIR)$(includedir)"
	install -m 644 $(BUILD)/liboptim_mpi.a "$(DESTDIR)$(libdir)"
	install -m 755 $(BUILD)/$(MPI_SHARED_FILE) "$(DESTDIR)$(libdir)"
	ln -sf $(MPI_SHARED_FILE) "$(DESTDIR)$(libdir)/$(MPI_SONAME)"
	ln -sf $(MPI_SONAME) "$(DESTDIR)$(libdir)/liboptim_mpi.so"
	$(Q)umask 022; $(FILL_TEMPLATE) packaging/optim-mpi.pc.in > "$(DESTDIR)$(libdir)/pkgconfig/optim-mpi.pc"
	$(Q)$(REFRESH_LOADER_CACHE)

uninstall: ## remove what install and install-mpi put there
	rm -f "$(DESTDIR)$(bindir)/optim-info" "$(DESTDIR)$(includedir)/optim.h" "$(DESTDIR)$(includedir)/optim_mpi.h"
	for file in liboptim.a liboptim.so $(SONAME) $(SHARED_FILE) pkgconfig/optim.pc \
	    liboptim_mpi.a liboptim_mpi.so $(MPI_SONAME) $(MPI_SHARED_FILE) pkgconfig/optim-mpi.pc \
	    $(CMAKE_FILES:%=cmake/optim/%); do rm -f "$(DESTDIR)$(libdir)/$$file" || exit; done
	if [ -d "$(DESTDIR)$(libdir)/cmake/optim" ]; then rmdir "$(DESTDIR)$(libdir)/cmake/optim"; fi
	$(Q)$(REFRESH_LOADER_CACHE)
