# What the tests, the benchmarks and the demo run on.

STANDIN := $(BUILD)/standin
TEST_FLAGS := -std=gnu11 -D_GNU_SOURCE -I. -O2 -g -pthread
HEADERS := $(wildcard libkernalin/*.h libkernalin/*/*.h injector/*/*.h injector/*/*.def test/*/*.h)
DRIVER_SOURCES := test/standin/driver.c test/standin/memory.c test/standin/lookup.c
STANDIN_LIBRARIES := $(STANDIN)/libcuda.so.1 $(STANDIN)/libnvidia-ml.so.1

# Symbolic, as the real driver is: its own calls must not come back through the recorder.
$(STANDIN)/libcuda.so.1 $(STANDIN)/old/libcuda.so.1: $(DRIVER_SOURCES) $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(TEST_FLAGS) $(if $(findstring /old/,$@),-DSTANDIN_OLD_DRIVER) -shared -fPIC \
		-Wl,-Bsymbolic,-soname,libcuda.so.1 -o $@ $(DRIVER_SOURCES) -ldl

$(STANDIN)/libnvidia-ml.so.1: test/standin/nvml.c $(STANDIN)/libcuda.so.1
	$(CC) $(TEST_FLAGS) -shared -fPIC -Wl,-soname,$(@F) -o $@ $^

CUDA_SAMPLES := $(patsubst samples/cuda/%.cu,$(BUILD)/samples/%,\
	$(filter-out samples/cuda/fragmentation%,$(wildcard samples/cuda/*.cu)))
NVCC_FLAGS := -O2 -g -arch=sm_80

$(BUILD)/samples/%: samples/cuda/%.cu samples/cuda/check.cuh
	@mkdir -p $(@D)
	nvcc $(NVCC_FLAGS) -o $@ $<

$(BUILD)/samples/driver_churn: samples/driver/allocation_churn.c
	@mkdir -p $(@D)
	$(CC) -O1 -g -o $@ $< -ldl
