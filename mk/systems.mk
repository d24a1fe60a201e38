# What differs between the systems that the compiler may build for: the names of the files, and how
# they are linked. A program is linked with LINK_NAME, and then loads SONAME.

version_part = $(shell sed -n 's/^.define OPTIM_VERSION_$(1) //p' include/optim.h)
VERSION_MAJOR := $(call version_part,MAJOR)
VERSION := $(VERSION_MAJOR).$(call version_part,MINOR).$(call version_part,PATCH)

EXE :=
STANDALONE :=
THREAD_LIBS := -pthread
FIND_IN_BUILD = -Wl,-rpath,$(abspath $(BUILD))
KEEP_ONLY_API = $(OBJCOPY) --wildcard --keep-global-symbol='optim_*' $(1)

ifeq ($(TARGET_SYSTEM),windows)

EXE := .exe
LINK_NAME := liboptim.dll.a
SONAME := liboptim-$(VERSION_MAJOR).dll
SHARED_FILE := $(SONAME)
SHARED_FLAGS = -shared -Wl,--out-implib,$(BUILD)/$(LINK_NAME),--version-script=packaging/liboptim.map
THREAD_LIBS :=
# MinGW's isnan and isfinite set this off with every double.
WARNINGS += -Wno-float-conversion
# A program finds a DLL in its own folder. The installed ones need none of the compiler's.
FIND_IN_BUILD :=
STANDALONE := -static
ifeq ($(origin AR),default)
AR := $(shell $(CC) -print-prog-name=ar)
endif

else ifeq ($(TARGET_SYSTEM),macos)

LINK_NAME := liboptim.dylib
SONAME := liboptim.$(VERSION_MAJOR).dylib
SHARED_FILE := liboptim.$(VERSION).dylib
SHARED_FLAGS = -shared -Wl,-install_name,@rpath/$(SONAME),-current_version,$(VERSION)
# A partial link makes hidden symbols local by itself.
KEEP_ONLY_API = true

else

LINK_NAME := liboptim.so
SONAME := liboptim.so.$(VERSION_MAJOR)
SHARED_FILE := liboptim.so.$(VERSION)
SHARED_FLAGS = -shared -Wl,-soname,$(SONAME),--version-script=packaging/liboptim.map,--as-needed

endif
