# A rule that needs a package has `need-NAME` as an order-only prerequisite.
# scripts/deps.sh has the names.

DEPS ?= yes
PROVIDE = DEPS='$(DEPS)' CC='$(CC)' CXX='$(CXX)' scripts/deps.sh

need-%:
	@$(PROVIDE) $*

# toolchain.mk runs the compiler while it is being read, which is too early for any rule.
DRY_RUN := $(findstring n,$(filter-out -%,$(firstword $(MAKEFLAGS))))
ifneq ($(if $(DRY_RUN),,$(filter demo demo-% test test-%,$(MAKECMDGOALS))),)
ifneq ($(shell $(PROVIDE) cc && echo ready),ready)
$(error '$(CC)' cannot build a C program)
endif
endif

# Use these only in recipes and in `=` variables, so that they are expanded after the install.
ZLIB_FLAGS = $(shell pkg-config --cflags zlib)
ZLIB_LIBS = $(shell pkg-config --libs zlib)

# Debian prefers the pthread build of OpenBLAS, whose threads would compete with OpenMP's.
ask_openblas = $(shell PKG_CONFIG_PATH="$${PKG_CONFIG_PATH:+$$PKG_CONFIG_PATH:}$(OPENMP_OPENBLAS)" \
    pkg-config $(1) openblas)
OPENMP_OPENBLAS = /usr/lib/$(ARCH)-linux-gnu/openblas-openmp/pkgconfig
OPENBLAS_FLAGS = $(patsubst -I%,-isystem %,$(call ask_openblas,--cflags))
OPENBLAS_LIBS = $(call ask_openblas,--libs) -Wl,-rpath,$(call ask_openblas,--variable=libdir)
