PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include

# A relative LIBDIR, such as lib64, is taken from PREFIX.
libdir = $(if $(filter /%,$(firstword $(LIBDIR))),,$(PREFIX)/)$(LIBDIR)
CMAKE_FILES := optim-config.cmake optim-config-version.cmake

# The runtime is named outright, since the program may be linked by another compiler.
OPENMP_RUNTIME = $(if $(OPENMP_FLAG),$(shell $(CC) -fopenmp -\#\#\# -x c /dev/null 2>&1 | \
    tr -d '"' | tr ' ' '\n' | grep -E '^-l(g|i)?omp5?$$|^-L.*llvm' | uniq))

FILL_TEMPLATE = sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@LIBDIR@|$(libdir)|' \
    -e 's|@INCLUDEDIR@|$(INCLUDEDIR)|' -e 's|@VERSION@|$(VERSION)|' -e 's|@SONAME@|$(SONAME)|' \
    -e 's|@STATIC_LIBS@|$(strip $(OPENMP_RUNTIME) $(LIBRARY_LIBS))|'

.PHONY: install uninstall
install: all ## install under PREFIX; honours LIBDIR, INCLUDEDIR and DESTDIR
	$(if $(filter /%,$(firstword $(PREFIX))),,$(error PREFIX is '$(PREFIX)', but must be an absolute path))
	install -d "$(DESTDIR)$(INCLUDEDIR)" "$(DESTDIR)$(libdir)/pkgconfig" "$(DESTDIR)$(libdir)/cmake/optim"
	install -m 644 include/optim.h "$(DESTDIR)$(INCLUDEDIR)"
	install -m 644 $(BUILD)/liboptim.a "$(DESTDIR)$(libdir)"
	install -m 755 $(BUILD)/$(SHARED_FILE) "$(DESTDIR)$(libdir)"
	ln -sf $(SHARED_FILE) "$(DESTDIR)$(libdir)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(libdir)/liboptim.so"
	$(Q)umask 022; $(FILL_TEMPLATE) packaging/optim.pc.in > "$(DESTDIR)$(libdir)/pkgconfig/optim.pc"
	$(Q)umask 022; for file in $(CMAKE_FILES); do \
	    $(FILL_TEMPLATE) packaging/$$file.in > "$(DESTDIR)$(libdir)/cmake/optim/$$file" || exit; done
	$(Q)if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig || true; fi

uninstall: ## remove what install put there
	rm -f "$(DESTDIR)$(INCLUDEDIR)/optim.h"
	for file in liboptim.a liboptim.so $(SONAME) $(SHARED_FILE) pkgconfig/optim.pc \
	    $(CMAKE_FILES:%=cmake/optim/%); do rm -f "$(DESTDIR)$(libdir)/$$file" || exit; done
	if [ -d "$(DESTDIR)$(libdir)/cmake/optim" ]; then rmdir "$(DESTDIR)$(libdir)/cmake/optim"; fi
