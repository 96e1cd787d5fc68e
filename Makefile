# `make` builds; `make help` lists the rest.

VERSION := 0.1.0
PREFIX ?= /usr/local
BUILD ?= build
CFLAGS ?= -O2 -g
WERROR ?=
LTO ?= -flto=auto

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla $(WERROR)
# The last two make arithmetic the same on both architectures.
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -DKL_VERSION='"$(VERSION)"' -I. -fsigned-char -ffp-contract=off
COMMON := $(LANGUAGE) $(WARNINGS)

# A file named for one architecture is built only for that.
ARCHITECTURES := x86_64 aarch64
ARCH := $(if $(filter aarch64-%,$(shell $(CC) -dumpmachine 2>/dev/null)),aarch64,x86_64)
OTHER_SOURCES := $(foreach arch,$(filter-out $(ARCH),$(ARCHITECTURES)),%_$(arch).c %_$(arch).S)

# The files under some folders, at any depth, that match some patterns.
files_under = $(foreach path,$(sort $(wildcard $(1:=/*))),$(filter $(2),$(path)) $(call files_under,$(path),$(2)))

FORMAT_SOURCES := $(call files_under,libkernalin/format,%.c)
CORE_SOURCES := $(filter-out $(OTHER_SOURCES),$(call files_under,libkernalin,%.c))
LIBRARY_SOURCES := $(CORE_SOURCES) $(filter-out $(OTHER_SOURCES),$(call files_under,injector,%.c %.S))
DECODER_SOURCES := $(FORMAT_SOURCES) libkernalin/sampling/nvml/nvml.c $(call files_under,decoder,%.c)

LIBRARY_OBJECTS := $(LIBRARY_SOURCES:%=$(BUILD)/library/%.o)
DECODER_OBJECTS := $(DECODER_SOURCES:%=$(BUILD)/decoder/%.o)

# Staged records are shorter than their struct and are read through several types. The unwind
# tables let the host's exceptions pass through our wrappers.
LIBRARY_FLAGS := -fPIC -fvisibility=hidden -fno-strict-aliasing -fasynchronous-unwind-tables \
	-fno-plt $(if $(filter x86_64,$(ARCH)),-mprfchw) $(LTO)
LIBRARY_LIBS := -l:libzstd.a -pthread -ldl
DECODER_FLAGS := -fno-strict-aliasing $(LTO)
DECODER_LIBS := -l:libzstd.a -l:libyajl_s.a -l:libiberty.a -l:libz.a -pthread -ldl -lm

.PHONY: all install uninstall dist clean help
all: $(BUILD)/libkernalin.so $(BUILD)/kernalin ## Build the recorder and the command

# nodelete: a host that dlopens and closes us must not unmap code that it still points into.
$(BUILD)/libkernalin.so: $(LIBRARY_OBJECTS) injector/exports.map
	$(CC) $(CFLAGS) $(LIBRARY_FLAGS) $(LDFLAGS) -shared -o $@ $(LIBRARY_OBJECTS) $(LIBRARY_LIBS) \
		-Wl,--version-script=injector/exports.map,--gc-sections,-z,defs,-z,now,-z,nodelete

$(BUILD)/kernalin: $(DECODER_OBJECTS)
	$(CC) $(CFLAGS) $(DECODER_FLAGS) $(LDFLAGS) -o $@ $^ $(DECODER_LIBS)

$(BUILD)/library/%.o: % Makefile
	@mkdir -p $(@D)
	$(CC) $(COMMON) $(CPPFLAGS) $(CFLAGS) $(LIBRARY_FLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/decoder/%.o: % Makefile
	@mkdir -p $(@D)
	$(CC) $(COMMON) $(CPPFLAGS) $(CFLAGS) $(DECODER_FLAGS) -MMD -MP -c -o $@ $<

# The page's style and script are included by the assembler, which lists no dependencies.
$(foreach kind,decoder sanitized fuzz,$(BUILD)/$(kind)/decoder/render/html/html.c.o): \
	$(wildcard decoder/render/html/web/*)

TARGET = $(DESTDIR)$(PREFIX)
RUNNABLE ?= $(BUILD)/kernalin
MANUAL := share/man/man1/kernalin.1
BASH_COMPLETION := share/bash-completion/completions/kernalin
FISH_COMPLETION := share/fish/vendor_completions.d/kernalin.fish

install: all ## Install under DESTDIR and PREFIX
	install -D -m 755 $(BUILD)/kernalin "$(TARGET)/bin/kernalin"
	install -D -m 755 $(BUILD)/libkernalin.so "$(TARGET)/lib/libkernalin.so"
	$(RUNNABLE) manual | install -D -m 644 /dev/stdin "$(TARGET)/$(MANUAL)"
	$(RUNNABLE) completion bash | install -D -m 644 /dev/stdin "$(TARGET)/$(BASH_COMPLETION)"
	$(RUNNABLE) completion fish | install -D -m 644 /dev/stdin "$(TARGET)/$(FISH_COMPLETION)"
	install -D -m 644 -t "$(TARGET)/share/doc/kernalin" LICENSE NOTICE
	install -D -m 644 -t "$(TARGET)/share/kernalin" $(wildcard fleet/*.*)
	install -D -m 644 -t "$(TARGET)/share/kernalin/queries" $(wildcard fleet/queries/*)
	@[ -n "$(DESTDIR)" ] || sh scripts/register.sh "$(PREFIX)/lib"

uninstall: ## Remove what install put there
	rm -f "$(TARGET)/bin/kernalin" "$(TARGET)/lib/libkernalin.so" "$(TARGET)/$(MANUAL)" \
		"$(TARGET)/$(BASH_COMPLETION)" "$(TARGET)/$(FISH_COMPLETION)"
	rm -rf "$(TARGET)/share/doc/kernalin" "$(TARGET)/share/kernalin"
	@[ "$$(readlink /usr/lib64/libkernalin.so)" != "$(TARGET)/lib/libkernalin.so" ] || rm /usr/lib64/libkernalin.so

dist: ## Build manylinux_2_28 wheels and tarballs for x86-64 and aarch64, in build/dist
	@scripts/setup.sh dist
	@$(MAKE) --no-print-directory -s -j$(JOBS) all
	@for arch in $(ARCHITECTURES); do scripts/dist.sh $(BUILD) $(VERSION) $$arch || exit; done

clean: ## Remove what was built
	rm -rf $(BUILD)

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 14

include test/build.mk

-include $(LIBRARY_OBJECTS:.o=.d) $(DECODER_OBJECTS:.o=.d)
