# Installing and packaging; docs/install.md describes the goals.

VERSION := $(shell sed -n 's/.* QT_VERSION "\(.*\)"/\1/p' core/base/version.h)
STATIC := $(BUILD)/static

# The scripts read these from the environment, where a path needs no quoting.
export PREFIX ?= /usr/local
export DESTDIR
# The project has no mail address; example.org is reserved for such a placeholder.
export MAINTAINER ?= The qtool authors <qtool@example.org>

.PHONY: install uninstall dist deb static wheel wheel-files test-packages

install: $(BUILD)/qtool
	packaging/install.sh $<

uninstall:
	packaging/install.sh --remove

dist:
	packaging/dist.sh $(VERSION) $(BUILD)

deb: $(BUILD)/qtool
	packaging/deb.sh $(VERSION) $(BUILD)

static: $(STATIC)/qtool $(STATIC)/LICENSES

# The ordinary objects serve, but for those that call libsndfile or libtiff, or load a library.
# A static libtiff would bring in libjbig, which is under the GPL, and the C++ library.
STATIC_SOURCES := $(AUDIO_SOURCES) $(CODEC_SOURCES) core/runtime/library.c
STATIC_OBJECTS := $(CLI_OBJECTS) $(filter-out $(STATIC_SOURCES:%.c=$(BUILD)/%.o),$(LIBRARY_OBJECTS)) \
	$(STATIC_SOURCES:%.c=$(BUILD)/for-static/%.o) $(BUILD)/cjson/cJSON.o

$(BUILD)/for-static/%.o: %.c $(COMMON_SETTINGS) $(BUILD)/settings/CODECS | $(GENERATED_HEADERS)
	@mkdir -p $(@D)
	$(COMPILE) -UQT_AUDIO -DQT_AUDIO=0 -UQT_WITH_TIFF -DQT_STATIC -c $< -o $@
-include $(STATIC_SOURCES:%.c=$(BUILD)/for-static/%.d)

# Debian and Ubuntu ship no libcjson.a, so it is compiled from their source package.
$(BUILD)/cjson/source/cJSON.c:
	packaging/fetch-source.sh libcjson-dev $(@D)

$(BUILD)/cjson/cJSON.o: $(BUILD)/cjson/source/cJSON.c $(COMMON_SETTINGS)
	$(CC) $(CPPFLAGS) $(CFLAGS) -w -c $< -o $@

# The linker names the files that it reads, and the licences follow from those.
$(STATIC)/qtool: $(STATIC_OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -static -s -Wl,--trace $^ \
		$$(pkg-config --static --libs $(filter-out libcjson sndfile libtiff-4,$(LIBRARIES))) $(OTHER_LIBS) \
		-o $@ >$(BUILD)/static.inputs

# Some linkers name an archive's member after it, in brackets.
$(STATIC)/LICENSES: $(STATIC)/qtool LICENSE packaging/licenses.sh
	sed -n 's,^\(/\(usr\|lib\)[^(]*\.[ao]\)\((.*\)\?$$,\1,p' $(BUILD)/static.inputs | sort -u | \
		grep -vF '$(abspath $(BUILD))/' | packaging/licenses.sh $(BUILD)/cjson/source >$@

# Debian's shared libtiff needs libjbig, which is under the GPL, so the wheel links the static one.
TIFF_ARCHIVE := $(and $(filter tiff,$(CODECS)),$(shell command -v dpkg-query), \
	$(wildcard $(shell pkg-config --variable=libdir libtiff-4)/libtiff.a))
WHEEL_LIBS = $(if $(TIFF_ARCHIVE),$(TIFF_ARCHIVE) \
	$(filter-out -ltiff -ljbig,$(shell pkg-config --static --libs libtiff-4) $(QT_LIBS)),$(QT_LIBS))

# For hatch_build.py. Unlike a RUNPATH, an RPATH also serves the libraries' own libraries.
wheel-files: $(CLI_OBJECTS) $(if $(TIFF_ARCHIVE),$(BUILD)/packaging/no_jbig.o) $(BUILD)/libqtool.a
	@mkdir -p $(BUILD)/wheel
	$(CC) $(CFLAGS) $(LDFLAGS) -s -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../libexec/qtool' $^ \
		$(WHEEL_LIBS) -o $(BUILD)/wheel/qtool
	packaging/libraries.sh $(BUILD)/wheel/qtool $(BUILD)/wheel $(TIFF_ARCHIVE)

wheel: $(BUILD)/qtool $(VENV)/ready
	$(RM) $(BUILD)/qtool-*.whl
	BUILD=$(BUILD) $(VENV)/bin/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir $(BUILD) .

test-packages: deb static dist wheel
	QTOOL=$(BUILD)/qtool $(VENV)/bin/python -m pytest -q tests/packages.py
