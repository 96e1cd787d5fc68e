# The tests, the benchmarks and the demo, and what they run on.

KERNALIN_DEPS ?= .deps
TORCH := 2.11.0
TOOLS := $(KERNALIN_DEPS)/venv/bin
PYTHON ?= python3
JOBS := $(shell nproc)
export KERNALIN_DEPS
export KERNALIN_BUILD := $(abspath $(BUILD))

STANDIN := $(BUILD)/standin
TEST_FLAGS := $(LANGUAGE) -O2 -g -pthread
HEADERS := $(call files_under,libkernalin injector decoder test,%.h %.def %.inc)
DRIVER_SOURCES := test/standin/driver.c test/standin/gpu.c test/standin/memory.c test/standin/lookup.c \
	test/standin/progress.c
STANDIN_LIBRARIES := $(STANDIN)/libcuda.so.1 $(STANDIN)/libnvidia-ml.so.1

.PHONY: demo test test-programs plain-test-programs test-aarch64 test-dist test-spark test-versions test-gpu bench bench-gpu bench-counters fuzz lint

# Each installs what it needs first, and so builds in a second make.
demo: ## Record a sample and report on it
	@scripts/setup.sh build
	@$(MAKE) --no-print-directory -s -j$(JOBS) all $(STANDIN_LIBRARIES) $(BUILD)/samples/driver_churn
	@PYTHON=$(PYTHON) scripts/demo.sh $(BUILD)

test: ## Run every test that needs no GPU
	@scripts/setup.sh test
	@scripts/setup.sh torch $(TORCH)
	@$(MAKE) --no-print-directory -s -j$(JOBS) test-programs
	@for unit in $(UNIT_TESTS) $(BUILD)/sanitized/ring_threads_test; do $$unit || exit; done
	KERNALIN_DECODER=$(BUILD)/sanitized/kernalin $(TOOLS)/pytest -q -n $(JOBS) --maxprocesses 4 $(ARGS)

test-dist: dist ## Install what `make dist` built, and run the recorder's tests on it
	@scripts/setup.sh test
	@scripts/setup.sh torch $(TORCH)
	@$(MAKE) --no-print-directory -s -j$(JOBS) test-programs
	$(TOOLS)/pytest -q test/dist
	KERNALIN_LIBRARY=$(BUILD)/manylinux-$(ARCH)/build/libkernalin.so KERNALIN_DECODER=$(BUILD)/manylinux-$(ARCH)/build/kernalin \
		$(TOOLS)/pytest -q -n $(JOBS) --maxprocesses 4 $(ARGS)

# Under emulation the sanitizers take minutes to start or to end a process, so they are left out.
ARM_ROOT = $(abspath $(KERNALIN_DEPS))/aarch64/root
ARM_MAKE = $(MAKE) --no-print-directory -s -j$(JOBS) BUILD=$(BUILD)/aarch64 SANITIZE="-O1 -fno-strict-aliasing" \
	CC="aarch64-linux-gnu-gcc --sysroot=$(ARM_ROOT)" \
	CXX=aarch64-linux-gnu-g++

test-aarch64: ## Run the tests on an emulated Arm machine with 64 KiB pages
	@scripts/setup.sh test
	@scripts/setup.sh aarch64 $(TORCH)
	@$(MAKE) --no-print-directory -s -j$(JOBS) all $(STANDIN_LIBRARIES)
	@$(ARM_MAKE) WERROR=-Werror plain-test-programs
	scripts/test-aarch64.sh $(BUILD) $(ARGS)

test-spark: ## Run the PySpark job and the queries on two local executors
	@scripts/setup.sh spark
	@$(MAKE) --no-print-directory -s -j$(JOBS) all
	$(TOOLS)/pytest -q test/spark

test-versions: ## Check the hooks against many PyTorch and CPython versions (downloads 10 GB)
	@scripts/setup.sh test
	@$(MAKE) --no-print-directory -s -j$(JOBS) test-programs
	scripts/test-versions.sh $(ARGS)

bench: ## Measure what needs no GPU
	@scripts/setup.sh test
	@scripts/setup.sh torch $(TORCH)
	@$(MAKE) --no-print-directory -s -j$(JOBS) all $(STANDIN_LIBRARIES) \
		$(BUILD)/hosts/launch_cost $(BUILD)/hosts/peak_memory $(BUILD)/hosts/busy $(BUILD)/hosts/rank \
		$(BUILD)/hosts/libnoise.so
	$(TOOLS)/python test/bench/local.py $(ARGS)

FUZZ_SECONDS ?= 1200
FUZZ_SOURCES := $(filter-out decoder/cli/%,$(DECODER_SOURCES)) test/fuzz/report.c

fuzz: ## Fuzz the three readers at once, for FUZZ_SECONDS; what is found goes to build/fuzz
	@scripts/setup.sh fuzz
	@$(MAKE) --no-print-directory -s -j$(JOBS) all $(BUILD)/fuzz/report
	$(TOOLS)/python test/fuzz/seeds.py $(BUILD)/fuzz
	cd $(BUILD)/fuzz && printf '%s\n' ring pickle profile | xargs -P 3 -I {} sh -c \
		'./report -max_total_time=$(FUZZ_SECONDS) -timeout=10 -artifact_prefix={}- {} 2>{}.log'

# Empty lists have no array, and adding zero to that null pointer is harmless.
$(BUILD)/fuzz/%.o: % $(HEADERS)
	@mkdir -p $(@D)
	clang $(TEST_FLAGS) $(SANITIZE) -fsanitize=fuzzer-no-link -fno-sanitize=pointer-overflow -c -o $@ $<

$(BUILD)/fuzz/report: $(FUZZ_SOURCES:%=$(BUILD)/fuzz/%.o)
	clang $(SANITIZE) -fsanitize=fuzzer -o $@ $^ $(DECODER_LIBS)

lint: ## Run the linters and the type checks (ARGS=--fix reformats)
	@scripts/setup.sh test
	@scripts/setup.sh lint
	@scripts/setup.sh torch $(TORCH)
	KERNALIN_TORCH=$(TORCH) scripts/lint.sh $(ARGS)

CUDA_SAMPLES := $(patsubst samples/cuda/%.cu,$(BUILD)/samples/%,$(wildcard samples/cuda/*.cu))
GPU_PROGRAMS := $(CUDA_SAMPLES) $(addprefix $(BUILD)/gpu/calls_,static shared per_thread) \
	$(addprefix $(BUILD)/gpu/,counts_itself cpu_stall rare_calls waits overlap sticky_errors libinject_fault.so) $(BUILD)/hosts/libforeign.so

test-gpu: all $(GPU_PROGRAMS) ## Run the tests that need a GPU, nvcc, and PYTHON with PyTorch and pytest
	$(PYTHON) -m pytest -q test/gpu $(ARGS)

bench-gpu: all $(BUILD)/hosts/peak_memory $(BUILD)/samples/launch_overhead $(BUILD)/gpu/overlap ## Measure the cost on a GPU
	$(PYTHON) test/bench/gpu.py $(ARGS)
	$(PYTHON) test/bench/streams.py
	$(PYTHON) test/bench/ranks.py

bench-counters: all $(BUILD)/hosts/metric_groups ## Measure counters mode beside ncu, on a GPU
	$(PYTHON) test/bench/counters.py $(ARGS)

# Symbolic, as the real driver is: its own calls must not come back through the recorder.
$(STANDIN)/libcuda.so.1 $(STANDIN)/old/libcuda.so.1: $(DRIVER_SOURCES) $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) $(if $(findstring /old/,$@),-DSTANDIN_OLD_DRIVER) -shared -fPIC \
		-Wl,-Bsymbolic,-soname,libcuda.so.1 -o $@ $(DRIVER_SOURCES) -ldl

$(STANDIN)/libnvidia-ml.so.1: test/standin/nvml.c $(STANDIN)/libcuda.so.1
	$(CC) $(TEST_FLAGS) -shared -fPIC -Wl,-soname,$(@F) -o $@ $^

# In a folder of its own, since PyTorch needs more of NCCL than this has.
$(STANDIN)/nccl/libnccl.so.2: test/standin/nccl.c $(STANDIN)/libcuda.so.1
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) -shared -fPIC -Wl,-soname,$(@F) -o $@ $^

# In two parts, as cuDNN 9 is, and with each library's name as the version of its symbols.
$(STANDIN)/cudnn/libcudnn.so.9: test/standin/cudnn.c
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) -shared -fPIC -Wl,-soname,libcudnn_graph.so.9,--default-symver -o $(@D)/libcudnn_graph.so.9 $<
	$(CC) $(TEST_FLAGS) -DSTANDIN_FRONT -shared -fPIC -Wl,-soname,$(@F),--default-symver -o $@ $< -ldl

# In a folder of its own, since PyTorch needs more of CUPTI than this has.
$(STANDIN)/cupti/libcupti.so.13: test/standin/cupti.c test/standin/profiler.c test/standin/sass.c $(STANDIN)/libcuda.so.1
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) -shared -fPIC -Wl,-soname,$(@F) -o $@ $^

# As in NVIDIA's, the version of each symbol is the library's name.
$(STANDIN)/old/libcupti.so.%: test/standin/cupti.c test/standin/profiler.c $(STANDIN)/libcuda.so.1
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) -shared -fPIC -Wl,-soname,$(@F),--default-symver -o $@ $^

$(BUILD)/hosts/%: test/hosts/%.c $(STANDIN)/libcuda.so.1
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) -o $@ $^ -ldl

$(BUILD)/hosts/throws: test/hosts/throws.cc $(STANDIN)/libcuda.so.1
	@mkdir -p $(@D)
	$(CXX) -O1 -pthread -o $@ $^

$(BUILD)/orderings/handoff: test/orderings/handoff.cc libkernalin/ring/handoff.h
	@mkdir -p $(@D)
	$(CXX) -O1 -I. -o $@ $<

$(BUILD)/hosts/lib%.so: test/hosts/%.c $(STANDIN)/libcuda.so.1
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) -shared -fPIC -o $@ $^ -ldl

$(BUILD)/hosts/libcupti_client.so: $(STANDIN)/cupti/libcupti.so.13

$(BUILD)/hosts/libforeign.so: test/hosts/foreign.c
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) -shared -fPIC -o $@ $^ -ldl

# These three never start a session. Without -u, the optimizer warns of a null header in code that never runs.
$(BUILD)/hosts/metric_groups $(BUILD)/hosts/native_sampler: $(BUILD)/hosts/%: test/hosts/%.c \
	$(CORE_SOURCES:%=$(BUILD)/library/%.o)
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) -Wl,-u,kl_session_start -o $@ $^ $(LIBRARY_LIBS)

$(BUILD)/hosts/libstack_stress.so: test/hosts/stack_stress.c $(CORE_SOURCES:%=$(BUILD)/library/%.o)
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) -shared -fPIC -Wl,--exclude-libs,ALL,-u,kl_session_start -o $@ $^ $(LIBRARY_LIBS)

$(BUILD)/hosts/peak_memory: test/hosts/peak_memory.c
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) -o $@ $^

$(BUILD)/samples/driver_churn: samples/driver/allocation_churn.c
	@mkdir -p $(@D)
	$(CC) -O1 -g -o $@ $< -ldl

NVCC := nvcc -O2 -g -arch=sm_80
TORCH_FOLDER = $(shell $(PYTHON) -c \
	'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')

$(BUILD)/samples/%: samples/cuda/%.cu $(wildcard samples/cuda/*.cuh)
	@mkdir -p $(@D)
	$(NVCC) -o $@ $< $(LIBRARIES)

$(BUILD)/samples/tensor_cores_unused $(BUILD)/samples/tensor_cores_unused_fixed: LIBRARIES = -lcublas
$(BUILD)/samples/atomics: LIBRARIES = -lineinfo -gencode arch=compute_90,code=sm_90

$(BUILD)/samples/fragmentation $(BUILD)/samples/fragmentation_fixed: LIBRARIES = -std=c++20 --expt-relaxed-constexpr \
	-I$(TORCH_FOLDER)/include -L$(TORCH_FOLDER)/lib -lc10_cuda -lc10 -cudart shared \
	-Xlinker -rpath,$(TORCH_FOLDER)/lib

$(BUILD)/gpu/libinject_fault.so: test/gpu/jobs/inject_fault.cu
	@mkdir -p $(@D)
	$(NVCC) -shared -Xcompiler -fPIC -o $@ $<

$(addprefix $(BUILD)/gpu/,counts_itself cpu_stall rare_calls waits overlap sticky_errors): $(BUILD)/gpu/%: test/gpu/jobs/%.cu
	@mkdir -p $(@D)
	$(NVCC) $(VARIANT) -o $@ $<

$(BUILD)/gpu/rare_calls: VARIANT := -lcuda
$(BUILD)/gpu/calls_shared: VARIANT := -cudart shared
$(BUILD)/gpu/calls_per_thread: VARIANT := -default-stream per-thread
$(BUILD)/gpu/calls_%: test/gpu/jobs/calls.cu
	@mkdir -p $(@D)
	$(NVCC) $(VARIANT) -o $@ $< -lcuda

SANITIZE := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-strict-aliasing
UNIT_TESTS := $(addprefix $(BUILD)/sanitized/,format_test decoder_test ring_test run_points_test map_test live_tensors_test)
SANITIZED_DECODER := $(DECODER_SOURCES:%=$(BUILD)/sanitized/%.o)
SANITIZED_READER := $(filter-out $(BUILD)/sanitized/decoder/cli/%,$(SANITIZED_DECODER))
RECORDER_SOURCES := $(filter-out $(FORMAT_SOURCES),$(CORE_SOURCES))

test-programs: plain-test-programs $(BUILD)/sanitized/kernalin $(BUILD)/reversed/kernalin \
	$(BUILD)/sanitized/ring_threads_test $(BUILD)/orderings/handoff \
	$(foreach kind,address thread,$(BUILD)/$(kind)/libkernalin.so $(BUILD)/$(kind)/awkward)

plain-test-programs: all $(STANDIN_LIBRARIES) $(STANDIN)/old/libcuda.so.1 $(UNIT_TESTS) \
	$(addprefix $(STANDIN)/old/libcupti.so.,11.8 12) $(STANDIN)/nccl/libnccl.so.2 $(STANDIN)/cudnn/libcudnn.so.9 \
	$(BUILD)/samples/driver_churn \
	$(addprefix $(BUILD)/hosts/,routes busy awkward many_stacks bus_errors metric_groups native_sampler libnoise.so libinterposer.so libforeign.so \
		libcupti_client.so throws libbad_disk.so libfast_clock.so libfake_cgroup.so libstack_stress.so)

# A sanitizer looks symbols up and sets handlers through our hooks before it is ready, so that much is
# left plain.
LOOKUP_SOURCES := injector/cuda/routes.c injector/cuda/stubs_$(ARCH).S injector/cupti/clients.c \
	injector/cudnn/plans.c injector/nvtx/ranges.c libkernalin/loader.c libkernalin/symbols.c \
	injector/asan_options.c injector/signal_state.c libkernalin/ring/fault_guard.c

define SANITIZED_RECORDER
$(BUILD)/$(1)/%.o: % $(HEADERS) test/build.mk
	@mkdir -p $$(@D)
	$(CC) $(TEST_FLAGS) $(LIBRARY_FLAGS) -fno-lto -O1 -g1 -Wno-tsan \
		$$(if $$(filter $$<,$(LOOKUP_SOURCES)),,-fsanitize=$(1)) -c -o $$@ $$<

$(BUILD)/$(1)/libkernalin.so: $(LIBRARY_SOURCES:%=$(BUILD)/$(1)/%.o)
	$(CC) -fsanitize=$(1) -shared -o $$@ $$^ $(LIBRARY_LIBS) -Wl,--version-script=injector/exports.map
endef
$(foreach kind,address thread,$(eval $(call SANITIZED_RECORDER,$(kind))))

$(BUILD)/address/awkward $(BUILD)/thread/awkward: $(BUILD)/%/awkward: test/hosts/awkward.c $(STANDIN)/libcuda.so.1
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) -fsanitize=$* -o $@ $^ -ldl

$(BUILD)/sanitized/%.o: % $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) $(SANITIZE) -c -o $@ $<

$(BUILD)/sanitized/kernalin: $(SANITIZED_DECODER) $(BUILD)/libkernalin.so
	$(CC) $(SANITIZE) -o $@ $(SANITIZED_DECODER) $(DECODER_LIBS)
	ln -sf ../libkernalin.so $(@D)/

# The command with its rules' rows in the opposite order.
$(BUILD)/reversed/kernalin: decoder/findings/rules.c $(filter-out %/findings/rules.c.o,$(SANITIZED_DECODER))
	@mkdir -p $(@D)/decoder/findings
	grep '^[A-Z]*_RULE' decoder/findings/rules.def | tac >$(@D)/decoder/findings/rules.def
	$(CC) -I$(@D) $(TEST_FLAGS) $(SANITIZE) -o $@ $^ $(DECODER_LIBS)

$(BUILD)/sanitized/%_test: $(BUILD)/sanitized/test/unit/%_test.c.o $(SANITIZED_READER)
	$(CC) $(SANITIZE) -pthread -o $@ $^ $(DECODER_LIBS) -lcmocka

$(addprefix $(BUILD)/sanitized/,ring_test map_test live_tensors_test): $(RECORDER_SOURCES:%=$(BUILD)/sanitized/%.o)

$(BUILD)/sanitized/run_points_test: $(addprefix $(BUILD)/sanitized/,test/unit/run_points_test.c.o libkernalin/ring/run_points.c.o)
	$(CC) $(SANITIZE) -o $@ $^ -lcmocka

$(BUILD)/sanitized/live_tensors_test: $(BUILD)/sanitized/injector/torch/live_tensors.c.o

$(BUILD)/sanitized/ring_threads_test: test/unit/ring_test.c $(CORE_SOURCES) \
	$(call files_under,decoder/base decoder/frameworks decoder/read,%.c) $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) -O1 -fsanitize=thread -Wno-tsan -fno-strict-aliasing -o $@ $(filter %.c,$^) \
		$(DECODER_LIBS) -lcmocka

.SECONDARY:
