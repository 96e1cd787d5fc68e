/* To support a framework, add rows: {framework, {tests}, fix}. The fix may be left out. */
#include "decoder/frameworks/frameworks.h"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

/* clang-format off */
#define ROWS(...) (const struct kl_framework_row[]){__VA_ARGS__, {0}}
#define FILE_STARTS(text) {KL_OF_FILE, KL_STARTS_WITH, text}
#define FILE_HAS(text) {KL_OF_FILE, KL_CONTAINS, text}
#define FILE_LIKE(text) {KL_OF_FILE, KL_GLOB, text}
#define FUNCTION_IS(text) {KL_OF_FUNCTION, KL_EQUALS, text}
#define FUNCTION_STARTS(text) {KL_OF_FUNCTION, KL_STARTS_WITH, text}
#define FUNCTION_HAS(text) {KL_OF_FUNCTION, KL_CONTAINS, text}
#define FUNCTION_LIKE(text) {KL_OF_FUNCTION, KL_GLOB, text}
#define RANGE_STARTS(text) {KL_OF_RANGE, KL_STARTS_WITH, text}
#define RANGE_HAS(text) {KL_OF_RANGE, KL_CONTAINS, text}
#define SETTING_IS(text) {KL_OF_SETTING, KL_EQUALS, text}
#define VALUE_STARTS(text) {KL_OF_VALUE, KL_STARTS_WITH, text}
#define KERNEL_IS(text) {KL_OF_KERNEL, KL_EQUALS, text}
#define KERNEL_HAS(text) {KL_OF_KERNEL, KL_CONTAINS, text}
#define KERNEL_LIKE(text) {KL_OF_KERNEL, KL_GLOB, text}
#define MODULE_LIKE(text) {KL_OF_MODULE, KL_GLOB, text}
#define LIBRARY_STARTS(text) {KL_OF_LIBRARY, KL_STARTS_WITH, text}

#define ROCM_TERM(nvidias, amds) {KL_ROCM, {{.text = (nvidias)}}, .fix = (amds)}
#define OPERATOR(name, letters) \
    {KL_PYTORCH, {{KL_OF_RANGE, KL_EQUALS, "aten::" name}}, .arguments = letters}

#define LABEL_FIX "Check that every label of the loss{at line} is in 0 to the number of classes " \
                  "minus 1, or is ignore_index"
#define TOKEN_FIX "Check that every index{at line} is below the table's size: a token id below " \
                  "the vocabulary's, a position below the longest sequence"
#define INDEX_FIX "Check that every index{at line} is within the dimension that it indexes"
#define TRITON_FIX "Stop the Triton kernel{at line} from being specialized on a value that changes: " \
                   "pass it as a plain argument and not as tl.constexpr, list it in " \
                   "do_not_specialize, or round it up to a few sizes"
#define SAMPLING_FIX "Check the values{at line} for NaN, infinities and negative probabilities"

const struct kl_framework_row *const kl_framework_rows[KL_MEANINGS] = {
    [KL_RUNTIME_PACKAGE] = ROWS(
        {KL_PYTORCH, {FILE_STARTS("torch/")}},
        {"Triton", {FILE_STARTS("triton/")}}),
    [KL_TORCH_SOURCE] = ROWS(
        {KL_PYTORCH, {FILE_HAS("/torch/nn/")}},
        {KL_PYTORCH, {FILE_HAS("/torch/optim/")}},
        {KL_PYTORCH, {FILE_HAS("/torch/autograd/")}},
        {KL_PYTORCH, {FILE_HAS("/torch/cuda/")}},
        {KL_PYTORCH, {FILE_HAS("/torch/utils/")}},
        {KL_PYTORCH, {FILE_HAS("/torch/distributed/")}},
        {KL_PYTORCH, {FILE_HAS("/torch/amp/")}},
        {KL_PYTORCH, {FILE_HAS("/torch/_")}},
        {KL_PYTORCH, {FILE_HAS("/torch/functional.py")}}),
    [KL_RUNTIME_FILE] = ROWS(
        {"Python", {FILE_HAS("/lib/python3")}},
        {"Python", {FILE_HAS("/lib64/python3")}},
        {"Python", {FILE_HAS("/Lib/")}},
        {KL_PYTORCH, {FILE_HAS("/torchinductor_")}},
        /* Inductor's files, in a cache folder of the user's choice: "c" and a hash in base 32. */
        {KL_PYTORCH, {FILE_LIKE("*/[a-z2-7][a-z2-7]/c???????????????????????????????????????????????????.py")}},
        {KL_PYTORCH, {FILE_HAS("/torch_compile_cache/")}}),
    [KL_RUNTIME_IMPORT] = ROWS(
        {"Python", {FILE_STARTS("threading.py")}},
        {"Python", {FILE_STARTS("contextlib.py")}},
        {"Python", {FILE_STARTS("runpy.py")}},
        {"Python", {FILE_STARTS("functools.py")}},
        {"Python", {FILE_STARTS("queue.py")}},
        {"Python", {FILE_STARTS("copy.py")}},
        {"Python", {FILE_STARTS("multiprocessing/")}},
        {"Python", {FILE_STARTS("concurrent/")}},
        {"Python", {FILE_STARTS("asyncio/")}},
        {"Python", {FILE_STARTS("logging/")}}),
    [KL_LIBRARY_IMPORT] = ROWS(
        {"Transformers", {FILE_STARTS("transformers/")}},
        {"Diffusers", {FILE_STARTS("diffusers/")}},
        {"Accelerate", {FILE_STARTS("accelerate/")}},
        {"PEFT", {FILE_STARTS("peft/")}},
        {"DeepSpeed", {FILE_STARTS("deepspeed/")}},
        {"torchvision", {FILE_STARTS("torchvision/")}},
        {"timm", {FILE_STARTS("timm/")}},
        {"Lightning", {FILE_STARTS("lightning/")}},
        {"Lightning", {FILE_STARTS("pytorch_lightning/")}},
        {"tqdm", {FILE_STARTS("tqdm/")}}),
    [KL_INTERACTIVE_INPUT] = ROWS(
        {"IPython", {FILE_STARTS("<ipython")}},
        {"Python", {FILE_STARTS("<stdin")}},
        {"Python", {FILE_STARTS("<python-input")}}),
    [KL_RUNTIME_HEADER] = ROWS(
        {"C++", {FILE_HAS("/usr/include/")}},
        {KL_PYTORCH, {FILE_HAS("/include/c10/")}},
        {KL_PYTORCH, {FILE_HAS("/include/ATen/")}},
        {KL_CUDA, {FILE_HAS("/include/cccl/")}},
        {KL_CUDA, {FILE_HAS("/include/thrust/")}},
        {KL_CUDA, {FILE_HAS("/include/cub/")}},
        {KL_CUDA, {FILE_HAS("/include/crt/")}},
        {KL_CUDA, {FILE_LIKE("*/include/*_functions.h*")}},
        {KL_CUDA, {FILE_LIKE("*/include/*_intrinsics.h*")}},
        {KL_CUDA, {FILE_HAS("/include/cuda")}}),
    [KL_RUNTIME_LIBRARY] = ROWS(
        {KL_CUDA, {LIBRARY_STARTS("libcuda")}},
        {KL_CUDA, {LIBRARY_STARTS("libcublas")}},
        {KL_CUDA, {LIBRARY_STARTS("libcudnn")}},
        {KL_CUDA, {LIBRARY_STARTS("libcufft")}},
        {KL_CUDA, {LIBRARY_STARTS("libcurand")}},
        {KL_CUDA, {LIBRARY_STARTS("libcusolver")}},
        {KL_CUDA, {LIBRARY_STARTS("libcuspar")}},
        {KL_CUDA, {LIBRARY_STARTS("libcupti")}},
        {KL_CUDA, {LIBRARY_STARTS("libnccl")}},
        {KL_CUDA, {LIBRARY_STARTS("libnv")}},
        {KL_PYTORCH, {LIBRARY_STARTS("libtorch")}},
        {KL_PYTORCH, {LIBRARY_STARTS("libc10")}},
        {"C++", {LIBRARY_STARTS("libc.so")}},
        {"C++", {LIBRARY_STARTS("ld-linux")}},
        {"C++", {LIBRARY_STARTS("libstdc+")}},
        {"C++", {LIBRARY_STARTS("libgomp")}},
        {"C++", {LIBRARY_STARTS("libpthread")}},
        {"Python", {LIBRARY_STARTS("libpython")}},
        {"Python", {LIBRARY_STARTS("python")}},
        {"Python", {LIBRARY_STARTS("libffi")}},
        {"Python", {LIBRARY_STARTS("_ctypes")}},
        {"Kernalin", {LIBRARY_STARTS("libkernalin")}}),
    [KL_NAMED_LIBRARY] = ROWS(
        {"NCCL", {LIBRARY_STARTS("libnccl")}},
        {"cuBLAS", {LIBRARY_STARTS("libcublas")}},
        {"cuDNN", {LIBRARY_STARTS("libcudnn")}},
        {"cuFFT", {LIBRARY_STARTS("libcufft")}},
        {"cuSOLVER", {LIBRARY_STARTS("libcusolver")}},
        {"cuSPARSE", {LIBRARY_STARTS("libcusparse")}},
        {"cuRAND", {LIBRARY_STARTS("libcurand")}},
        {"NVSHMEM", {LIBRARY_STARTS("libnvshmem")}},
        {"TensorRT", {LIBRARY_STARTS("libnvinfer")}},
        {"cuTENSOR", {LIBRARY_STARTS("libcutensor")}},
        {"XLA", {LIBRARY_STARTS("xla_cuda")}},
        {"CUPTI", {LIBRARY_STARTS("libcupti")}},
        {KL_PYTORCH, {LIBRARY_STARTS("libc10_cuda")}}),
    [KL_CUDA_RUNTIME] = ROWS(
        {KL_CUDA, {LIBRARY_STARTS("libcudart")}}),
    [KL_FOREIGN_FUNCTION_CALL] = ROWS(
        {"Python", {LIBRARY_STARTS("libffi")}},
        {"Python", {LIBRARY_STARTS("_ctypes")}}),
    [KL_KERNEL_STUB] = ROWS(
        {KL_CUDA, {FUNCTION_HAS("__device_stub_")}}),
    [KL_ON_WINDOWS] = ROWS(
        {KL_PYTORCH, {FILE_HAS("\\torch\\")}}),

    [KL_FRAMEWORK_CODE] = ROWS(
        {"Trainer", {FILE_HAS("transformers/trainer.py")}},
        {"Lightning", {FILE_HAS("lightning/pytorch/")}},
        {"Lightning", {FILE_HAS("pytorch_lightning/")}},
        {"JAX", {FILE_HAS("/jax/_src/")}},
        {"JAX", {FILE_HAS("xla_cuda")}},
        {"Triton", {FILE_HAS("/triton/runtime/")}},
        {"CuPy", {FILE_HAS("/cupy/")}}),
    [KL_READS_ON_OWN_THREAD] = ROWS(
        {"JAX", {FILE_HAS("/jax/_src/")}},
        {"XLA", {FILE_HAS("xla_cuda")}}),
    [KL_OWN_MEMORY_POOL] = ROWS(
        {"JAX", {FILE_HAS("/jax/_src/")}},
        {"XLA", {FILE_HAS("xla_cuda")}},
        {"TensorFlow", {FILE_HAS("/tensorflow/")}},
        {"CuPy", {FILE_HAS("/cupy/")}},
        {"RMM", {FILE_HAS("/librmm")}}),

    [KL_FORWARD_PASS] = ROWS(
        {KL_PYTORCH, {FUNCTION_IS("forward")}},
        {KL_PYTORCH, {FUNCTION_IS("_call_impl")}}),
    [KL_BACKWARD_NODE] = ROWS(
        {KL_PYTORCH, {RANGE_STARTS("autograd::engine::evaluate_function: ")}},
        {KL_PYTORCH, {FUNCTION_STARTS("torch::autograd::generated::")}}),
    [KL_OPTIMIZER] = ROWS(
        {KL_PYTORCH, {RANGE_STARTS("Optimizer.")}},
        {KL_PYTORCH, {FILE_HAS("torch/optim/optimizer.py")}},
        {KL_PYTORCH, {FILE_HAS("torch\\optim\\optimizer.py")}}),
    [KL_OPTIMIZER_STEP] = ROWS(
        {KL_PYTORCH, {RANGE_STARTS("Optimizer.step#")}}),
    [KL_PROFILER_STEP] = ROWS(
        {KL_PYTORCH, {RANGE_STARTS("ProfilerStep#")}}),
    [KL_DATA_LOADING] = ROWS(
        {KL_PYTORCH, {RANGE_STARTS("enumerate(DataLoader)")}},
        {"Trainer", .fix = "Raise dataloader_num_workers in the TrainingArguments, or do less work "
                           "per sample, as by tokenizing ahead with Dataset.map"},
        {"Lightning", .fix = "Give the DataLoader that Lightning trains on more workers "
                             "(num_workers), or do less work per sample"},
        {KL_PYTORCH, .fix = "Give the DataLoader{at line} more workers (num_workers), or do less work "
                            "per sample"}),
    [KL_MODEL_SET_UP] = ROWS(
        {KL_PYTORCH, {FUNCTION_IS("__init__"), FILE_HAS("torch/nn/")}},
        {KL_PYTORCH, {FUNCTION_IS("_apply")}},
        {KL_PYTORCH, {FUNCTION_IS("load")}},
        {KL_PYTORCH, {FUNCTION_IS("load_state_dict")}},
        {KL_PYTORCH, {FUNCTION_IS("_init_group")}},
        {"Transformers", {FUNCTION_IS("from_pretrained")}},
        {"vLLM", {FUNCTION_IS("load_weights")}},
        {"vLLM", {FUNCTION_IS("load_model")}}),
    [KL_CONSTRUCTOR] = ROWS(
        {"Python", {FUNCTION_IS("__init__")}}),
    [KL_EMPTYING_CACHE] = ROWS(
        {KL_PYTORCH, {FUNCTION_IS("empty_cache")}}),
    [KL_FRAMEWORK_RANGE] = ROWS(
        {KL_PYTORCH, {RANGE_STARTS("Optimizer.")}},
        {KL_PYTORCH, {RANGE_STARTS("enumerate(DataLoader)")}},
        {KL_PYTORCH, {RANGE_STARTS("ProfilerStep")}},
        {KL_PYTORCH, {RANGE_STARTS("aten::")}},
        {KL_PYTORCH, {RANGE_STARTS("autograd::")}},
        {KL_PYTORCH, {RANGE_STARTS("DistributedDataParallel.")}},
        {KL_PYTORCH, {RANGE_STARTS("FullyShardedDataParallel.")}},
        {KL_PYTORCH, {RANGE_STARTS("FSDP::")}},
        {KL_PYTORCH, {RANGE_STARTS("nccl:")}},
        {KL_PYTORCH, {RANGE_STARTS("gloo:")}},
        {KL_PYTORCH, {RANGE_STARTS("Torch-Compiled")}},
        {KL_PYTORCH, {RANGE_STARTS("TorchDynamo")}},
        {KL_PYTORCH, {RANGE_STARTS("## Call Compiled")}},
        {KL_PYTORCH, {RANGE_HAS("(dynamo_timed)")}},
        {"Lightning", {RANGE_STARTS("[pl]")}}),
    [KL_COMPILING] = ROWS(
        {"torch.compile", {FILE_HAS("torch/_dynamo/convert_frame.py")}},
        {"torch.compile", {FILE_HAS("torch/_dynamo/backends/common.py"), FUNCTION_HAS("compiler")}},
        {"torch.compile", {FILE_HAS("_aot_autograd/graph_compile.py")}},
        {"torch.compile", {FILE_HAS("torch/_inductor/compile_fx.py"), FUNCTION_HAS("compile_fx")}},
        {"torch.compile", {FILE_HAS("triton_heuristics.py"), FUNCTION_IS("precompile")}},
        {"torch.compile", {FILE_HAS("triton_heuristics.py"), FUNCTION_IS("autotune_to_one_config")}},
        {"torch.compile", {FILE_HAS("triton_heuristics.py"), FUNCTION_HAS("coordinate_descent")}},
        {"torch.compile", {FILE_HAS("cudagraph_trees.py"), FUNCTION_IS("cudagraphify")}},
        {"torch.compile", {FILE_HAS("cudagraph_trees.py"), FUNCTION_IS("record_function")}},
        {"Triton", {FILE_HAS("triton/compiler/compiler.py"), FUNCTION_IS("compile")}},
        {"Triton", {FILE_HAS("triton/compiler/compiler.py"), FUNCTION_IS("_init_handles")}},
        {"Triton", {FILE_HAS("triton/runtime/jit.py"), FUNCTION_IS("_do_compile")}},
        {"JAX", {FILE_HAS("jax/_src/compiler.py")}},
        {"JAX", {FILE_HAS("jax/_src/interpreters/mlir.py"), FUNCTION_IS("lower_jaxpr_to_module")}},
        {"JAX", {KERNEL_HAS("RedzoneAllocatorKernel")}},
        {"JAX", {KERNEL_HAS("stream_executor"), KERNEL_HAS("DelayKernel")}},
        {"CuPy", {FILE_HAS("cupy/cuda/compiler.py")}},
        {"Numba", {FILE_HAS("numba"), FUNCTION_IS("_compile_for_args")}},
        {"torch.compile", .fix = "Pad the inputs{at line} to a few sizes, or compile with "
                                 "dynamic=True. If the shapes do not change, "
                                 "TORCH_LOGS=recompiles names the guard that fails"},
        {"Triton", .fix = TRITON_FIX},
        {"JAX", .fix = "Call jax.jit once, outside the loop, and keep the shapes and static "
                       "arguments{at line} the same, padding if need be; JAX_EXPLAIN_CACHE_MISSES=1 "
                       "says what changed"},
        {KL_CUDA, .fix = "Compile the kernel{at line} once, and pass what changes as arguments"}),
    [KL_AFTER_COMPILING] = ROWS(
        {"JAX", {FILE_HAS("jax/_src/pjit.py"), FUNCTION_IS("cache_miss")}}),
    [KL_MAY_COMPILE] = ROWS(
        {"torch.compile", {FILE_HAS("torch/_dynamo/eval_frame.py")}}),
    [KL_RUNNING_BACKWARD] = ROWS(
        {KL_PYTORCH, {FILE_HAS("torch/autograd/"), FUNCTION_IS("backward")}},
        {KL_PYTORCH, {FILE_HAS("_aot_autograd/runtime_wrappers.py"), FUNCTION_IS("backward")}}),
    [KL_COMPILED_CODE] = ROWS(
        {"torch.compile", {FILE_HAS("torch/_inductor/output_code.py")}},
        {"torch.compile", {FILE_HAS("torch/_inductor/utils.py"), FUNCTION_IS("run")}}),
    [KL_AUTOTUNING] = ROWS(
        {"Triton", {FILE_HAS("triton/runtime/autotuner.py"), FUNCTION_HAS("bench")}},
        {"Triton", .fix = "Round the values in the autotuner's key{at line} up to a few sizes, as "
                          "with triton.next_power_of_2, or take the one that changes out of the key"}),
    [KL_SAVING] = ROWS(
        {KL_PYTORCH, {FILE_HAS("torch/serialization.py"), FUNCTION_IS("save")}},
        {KL_PYTORCH, {FILE_HAS("checkpoint/state_dict_saver.py"), FUNCTION_IS("async_save")},
         "Save less often{at line}: the save is asynchronous already, but first copies to the CPU"},
        {KL_PYTORCH, {FILE_HAS("checkpoint/state_dict_saver.py")}},
        {"safetensors", {FILE_HAS("safetensors/"), FUNCTION_STARTS("save_")}},
        {"Trainer", {FILE_HAS("transformers/trainer.py"), FUNCTION_IS("_save_checkpoint")}},
        {"Trainer", {FILE_HAS("transformers/trainer.py"), FUNCTION_IS("save_model")}},
        {"Transformers", {FUNCTION_IS("save_pretrained")}},
        {"Accelerate", {FILE_HAS("accelerate/"), FUNCTION_IS("save_state")}},
        {"Lightning", {FILE_HAS("lightning"), FUNCTION_IS("save_checkpoint")}},
        {"Lightning", {FILE_HAS("callbacks/model_checkpoint.py"), FUNCTION_HAS("_checkpoint")}},
        {"DeepSpeed", {FILE_HAS("deepspeed/"), FUNCTION_IS("save_checkpoint")}},
        {"JAX", {FILE_HAS("orbax/checkpoint/"), FUNCTION_IS("save")}},
        {"JAX", {FILE_HAS("flax/training/checkpoints.py"), FUNCTION_STARTS("save_")}},
        {KL_PYTORCH, .fix = "Save less often{at line}, or asynchronously, with "
                            "torch.distributed.checkpoint.async_save"},
        {"Trainer", .fix = "Raise save_steps in the TrainingArguments, or set save_only_model=True "
                           "if you need not resume"},
        {"Lightning", .fix = "Raise ModelCheckpoint's every_n_train_steps or every_n_epochs, or "
                             "save asynchronously, with the AsyncCheckpointIO plugin"},
        {"JAX", .fix = "Save less often{at line}, or with Orbax's AsyncCheckpointer"}),
    [KL_INCIDENTAL] = ROWS(
        {KL_PYTORCH, {FILE_HAS("/torch/_"), FUNCTION_IS("<module>")}},
        {"JAX", {FILE_HAS("/jax/_src/"), FUNCTION_IS("<module>")}},
        {KL_PYTORCH, {FILE_HAS("torch/storage.py"), FUNCTION_IS("__reduce__")}}),
    [KL_EVALUATING] = ROWS(
        {"Trainer", {FILE_HAS("transformers/trainer"), FUNCTION_IS("evaluate")}},
        {"Trainer", {FILE_HAS("transformers/trainer"), FUNCTION_IS("evaluation_loop")}},
        {"Lightning", {FILE_HAS("loops/evaluation_loop.py"), FUNCTION_IS("run")}},
        {KL_PYTORCH, .fix = "Evaluate less often{at line}, on less data or with larger batches"},
        {"Trainer", .fix = "Raise eval_steps or per_device_eval_batch_size in the "
                           "TrainingArguments, or evaluate on part of the data"},
        {"Lightning", .fix = "Raise the Trainer's val_check_interval or check_val_every_n_epoch, or "
                             "set limit_val_batches"}),
    [KL_SERVING] = ROWS(
        {"LLM servers", {RANGE_HAS("request")}},
        {"LLM servers", {RANGE_HAS("prefill")}},
        {"vLLM", {FILE_HAS("/vllm/")}},
        {"SGLang", {FILE_HAS("/sglang/")}},
        {"Starlette", {FILE_HAS("/starlette/")}},
        {"Flask", {FILE_HAS("/flask/")}},
        {"gRPC", {FILE_HAS("/grpc/_server.py")}},
        {"Python", {FILE_HAS("/http/server.py")}}),
    [KL_AWAITING_REQUESTS] = ROWS(
        {"Python", {FILE_HAS("/asyncio/base_events.py"), FUNCTION_IS("_run_once")}},
        {"Python", {FILE_HAS("/socketserver.py"), FUNCTION_IS("serve_forever")}},
        {"Python", {FILE_HAS("/socket.py"), FUNCTION_IS("accept")}},
        {"gRPC", {FILE_HAS("/grpc/_server.py")}},
        {"ZeroMQ", {FILE_HAS("/zmq/")}}),

    [KL_CALLED_BY_BACKWARD] = ROWS(
        {KL_PYTORCH, {FILE_LIKE("*torch?autograd?function.py")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?utils?checkpoint.py")}},
        {KL_PYTORCH, {FILE_HAS("torch/distributed/"), FILE_HAS("fsdp")}}),
    [KL_IN_BACKWARD] = ROWS(
        {KL_PYTORCH, {FUNCTION_HAS("torch::autograd::Engine::evaluate_function")}},
        {KL_PYTORCH, {FUNCTION_STARTS("torch::autograd::generated::")}},
        {KL_PYTORCH, {FILE_HAS("fsdp"), FUNCTION_HAS("post_backward")}}),
    [KL_RECOMPUTING] = ROWS(
        {KL_PYTORCH, {FILE_LIKE("*torch?utils?checkpoint.py"), FUNCTION_IS("recompute_fn")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?utils?checkpoint.py"), FUNCTION_IS("backward")}},
        {KL_PYTORCH, {FUNCTION_IS("_call_impl")}}),
    [KL_CHECKPOINTING] = ROWS(
        {KL_PYTORCH, {FILE_LIKE("*torch?utils?checkpoint.py")}}),
    [KL_OPTIMIZER_CLOSURE] = ROWS(
        {KL_PYTORCH, {FUNCTION_HAS("closure")}}),
    [KL_MAKES_PARAMETERS] = ROWS(
        {KL_PYTORCH, {FILE_LIKE("*torch?nn?modules?*"), FUNCTION_IS("__init__")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?nn?modules?*"), FUNCTION_IS("_apply")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?nn?modules?*"), FUNCTION_IS("flatten_parameters")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?nn?parameter.py")}},
        {"FSDP", {FILE_HAS("_fsdp_param.py"), FUNCTION_IS("_init_sharded_param")}},
        {"FSDP", {FILE_HAS("_fsdp_param.py"), FUNCTION_IS("init_all_gather_outputs")}},
        {"FSDP", {FILE_HAS("_fsdp_param.py"), FUNCTION_IS("alloc_storage")}},
        {"FSDP", {FILE_HAS("flat_param.py"), FUNCTION_HAS("flatten_tensors")}},
        {"FSDP", {FILE_HAS("flat_param.py"), FUNCTION_HAS("shard")}},
        {"Transformers", {FUNCTION_IS("from_pretrained")}},
        {"Transformers", {FILE_HAS("transformers/core_model_loading.py")}},
        {"Accelerate", {FUNCTION_IS("set_module_tensor_to_device")}},
        {"vLLM", {FUNCTION_IS("load_weights")}},
        {"vLLM", {FUNCTION_IS("load_model")}}),
    [KL_MAKES_OPTIMIZER_STATE] = ROWS(
        {KL_PYTORCH, {FUNCTION_IS("_init_group")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?optim?*"), FUNCTION_IS("__init__")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?optim?optimizer.py"), FUNCTION_IS("load_state_dict")}},
        {"bitsandbytes", {FILE_HAS("bitsandbytes/optim/"), FUNCTION_IS("init_state")}}),
    [KL_MAKES_BUCKETS] = ROWS(
        {"DDP", {FILE_HAS("nn/parallel/distributed.py"), FUNCTION_IS("__init__")}},
        {"DDP", {FILE_HAS("nn/parallel/distributed.py"), FUNCTION_IS("_pre_forward")}}),
    [KL_LOADS_CHECKPOINT] = ROWS(
        {KL_PYTORCH, {FILE_LIKE("*torch?serialization.py"), FUNCTION_IS("load")}},
        {"safetensors", {FILE_HAS("safetensors/"), FUNCTION_STARTS("load")},
         "Delete what load_file returned{at line} once load_state_dict has used it, or load it "
         "with device=\"cpu\""},
        {KL_PYTORCH, .fix = "Delete what torch.load returned{at line} once load_state_dict has used "
                            "it, or load it with map_location=\"cpu\""}),
    [KL_MOVES_WEIGHTS] = ROWS(
        {"FSDP", {FILE_HAS("_fsdp_collectives.py")}},
        {"FSDP", {FILE_HAS("_fsdp_param")}},
        {"FSDP", {FILE_HAS("fsdp/_runtime_utils.py")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?nn?utils?clip_grad.py")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?optim?swa_utils.py")}},
        {"bitsandbytes", {FILE_HAS("bitsandbytes/"), FUNCTION_STARTS("dequantize")}}),
    [KL_AUTOCASTS] = ROWS(
        {KL_PYTORCH, {FUNCTION_IS("decorate_autocast")}},
        {KL_PYTORCH, {FUNCTION_HAS("ToCopyBackward")}}),
    [KL_CONVOLVES] = ROWS(
        {KL_PYTORCH, {FILE_LIKE("*torch?nn?modules?conv.py")}},
        {KL_PYTORCH, {FUNCTION_HAS("aten::"), FUNCTION_HAS("convolution")}},
        {KL_PYTORCH, {FUNCTION_HAS("ConvolutionBackward")}}),
    [KL_SAVED_FOR_BACKWARD] = ROWS(
        {KL_PYTORCH, {FILE_LIKE("*torch?nn?modules?activation.py")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?nn?functional.py"), FUNCTION_HAS("_norm")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?nn?functional.py"), FUNCTION_HAS("relu")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?nn?functional.py"), FUNCTION_IS("silu")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?nn?functional.py"), FUNCTION_IS("dropout")}}),
    [KL_MAKES_LOGITS] = ROWS(
        {KL_PYTORCH, {FUNCTION_HAS("cross_entropy")}},
        {KL_PYTORCH, {FUNCTION_HAS("log_softmax")}},
        {KL_PYTORCH, {FUNCTION_HAS("LogSoftmaxBackward")}},
        {KL_PYTORCH, {FUNCTION_HAS("NllLoss")}},
        {"Transformers", {FILE_HAS("transformers/loss/loss_utils.py")}},
        {"Transformers", {MODULE_LIKE("*lm_head")}},
        {"Trainer", .fix = "use_liger_kernel=True in the TrainingArguments computes the loss "
                           "without the full logits"},
        {KL_PYTORCH, .fix = "computing the last layer and the loss a chunk of tokens at a time, "
                            "each under torch.utils.checkpoint, avoids the full logits"}),
    [KL_MAKES_ATTENTION_SCORES] = ROWS(
        {KL_PYTORCH, {FUNCTION_IS("softmax")}},
        {KL_PYTORCH, {FUNCTION_HAS("15SoftmaxBackward")}},
        {"Transformers", {FUNCTION_IS("eager_attention_forward")},
         "attn_implementation=\"sdpa\" computes attention without them"},
        {KL_PYTORCH, .fix = "F.scaled_dot_product_attention computes attention without them"}),
    [KL_ONE_STATE_PER_PARAMETER] = ROWS(
        {KL_PYTORCH, {FILE_LIKE("*torch?optim?sgd.py")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?optim?adagrad.py")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?optim?rmsprop.py")}}),

    [KL_SMALLER_BATCH] = ROWS(
        {"Trainer", {FILE_HAS("transformers/trainer"), FUNCTION_IS("prediction_step")},
         "per_device_eval_batch_size"},
        {"Trainer", .fix = "per_device_train_batch_size"},
        {KL_PYTORCH, .fix = "the batch size"}),
    [KL_ACCUMULATED_BATCHES] = ROWS(
        {"Trainer", .fix = "gradient_accumulation_steps"},
        {"Lightning", .fix = "accumulate_grad_batches"},
        {KL_PYTORCH, .fix = "the gradient accumulation steps"}),
    [KL_CHECKPOINTED_LAYERS] = ROWS(
        {"Trainer", .fix = "Set gradient_checkpointing=True in the TrainingArguments"},
        {"Transformers", {FILE_HAS("transformers/models/")},
         "Turn on activation checkpointing, with model.gradient_checkpointing_enable() or "
         "gradient_checkpointing=True in the TrainingArguments"},
        {KL_PYTORCH, .fix = "Run each of the model's repeated layers under "
                            "torch.utils.checkpoint.checkpoint (activation checkpointing)"}),
    [KL_FUSED_OPTIMIZER] = ROWS(
        {"Trainer", .fix = "Set optim=\"adamw_torch_fused\" in the TrainingArguments"},
        {KL_PYTORCH, .fix = "Give the optimizer{at line} fused=True, or foreach=False if it has no "
                            "fused form"}),
    [KL_SMALLER_MODEL_STATE] = ROWS(
        {KL_PYTORCH, .fix = "Shard them over several GPUs (FSDP), use an 8-bit optimizer, or train "
                            "fewer parameters (LoRA)"}),
    [KL_UNUSED_GRAPHS] = ROWS(
        {KL_PYTORCH, .fix = "Run the code{at line} under torch.no_grad() or torch.inference_mode(); "
                            "model.eval() alone does not stop autograd"}),
    [KL_GATHERED_OUTPUTS] = ROWS(
        {"Trainer", {FILE_HAS("transformers/trainer"), FUNCTION_IS("evaluation_loop")},
         "Give the Trainer preprocess_logits_for_metrics, to keep only what the metrics need, such "
         "as the argmax; or set eval_accumulation_steps=1, which gathers the outputs in CPU memory"},
        {"Lightning", {FILE_HAS("loops/prediction_loop.py")},
         "Pass return_predictions=False to trainer.predict(), and write each batch out with a "
         "BasePredictionWriter"},
        {"TorchMetrics", {FILE_HAS("torchmetrics/")},
         "Give the metric{at line} compute_on_cpu=True, and reset() it after each epoch"},
        {KL_PYTORCH, .fix = "Move each batch's outputs{at line} to the CPU with .cpu(), or reduce "
                            "them first to what the metrics need, as with argmax"}),
    [KL_LIBRARY_CACHE] = ROWS(
        {"cuFFT", {LIBRARY_STARTS("libcufft")},
         "cuFFT makes a plan for each new size{at line}, and PyTorch's plan cache keeps them: set "
         "torch.backends.cuda.cufft_plan_cache.max_size = 8, or pad the inputs to a few sizes"}),
    [KL_PREALLOCATED_POOL] = ROWS(
        {"JAX", {FILE_HAS("xla_cuda")},
         "JAX takes 75% of the GPU when it starts: set XLA_PYTHON_CLIENT_PREALLOCATE=false, or "
         "lower XLA_PYTHON_CLIENT_MEM_FRACTION"},
        {"TensorFlow", {FILE_HAS("tensorflow")},
         "TensorFlow takes nearly all of the GPU when it starts: set "
         "TF_FORCE_GPU_ALLOW_GROWTH=true, or hide the GPU from it with "
         "tf.config.set_visible_devices([], \"GPU\")"},
        {"CuPy", {FILE_HAS("/cupy")},
         "CuPy's memory pool keeps what it has freed: call "
         "cupy.get_default_memory_pool().free_all_blocks(), or set CUPY_GPU_MEMORY_LIMIT"},
        {"RMM", {FILE_HAS("/librmm")},
         "RMM's pool keeps what it has taken: lower its initial_pool_size, or let PyTorch share it, "
         "with rmm.allocators.torch.rmm_torch_allocator"}),

    [KL_SETTING_BLOCKS_LAUNCHES] = ROWS(
        {KL_CUDA, {SETTING_IS("CUDA_LAUNCH_BLOCKING")}, "Unset CUDA_LAUNCH_BLOCKING{at line}"}),
    [KL_SETTING_CHECKS_BACKWARD] = ROWS(
        {KL_PYTORCH, {SETTING_IS("anomaly_mode")}},
        {KL_PYTORCH, .fix = "Remove torch.autograd.set_detect_anomaly(True), or the "
                            "detect_anomaly() block{at line}"},
        {"Lightning", .fix = "Pass detect_anomaly=False to the Trainer"}),
    [KL_SETTING_ADDS_SYNCS] = ROWS(
        {"JAX", {SETTING_IS("JAX_DEBUG_NANS")}, "Unset JAX_DEBUG_NANS{at line}"},
        {"JAX", {SETTING_IS("JAX_DEBUG_INFS")}, "Unset JAX_DEBUG_INFS{at line}"}),
    [KL_SETTING_STOPS_CACHING] = ROWS(
        {KL_CUDA, {SETTING_IS("PYTORCH_NO_CUDA_MEMORY_CACHING")},
         "Unset PYTORCH_NO_CUDA_MEMORY_CACHING{at line}"}),
    [KL_SETTING_IS_SLOW] = ROWS(
        {KL_PYTORCH, {SETTING_IS("TORCH_DISTRIBUTED_DEBUG"), VALUE_STARTS("D")},
         "Unset TORCH_DISTRIBUTED_DEBUG{at line}, which checks every collective across the ranks"},
        {KL_PYTORCH, {SETTING_IS("TORCH_DISTRIBUTED_DEBUG"), VALUE_STARTS("d")},
         "Unset TORCH_DISTRIBUTED_DEBUG{at line}, which checks every collective across the ranks"},
        {KL_PYTORCH, {SETTING_IS("TORCH_CUDA_SANITIZER")},
         "Unset TORCH_CUDA_SANITIZER{at line}, which runs Python for every operator"},
        {KL_PYTORCH, {SETTING_IS("TORCH_NCCL_NAN_CHECK")},
         "Unset TORCH_NCCL_NAN_CHECK{at line}, which adds a kernel to every collective"},
        {KL_PYTORCH, {SETTING_IS("TORCHDYNAMO_DISABLE")},
         "Unset TORCHDYNAMO_DISABLE{at line} if the job uses torch.compile, which it turns off"},
        {KL_PYTORCH, {SETTING_IS("TORCH_COMPILE_DISABLE")},
         "Unset TORCH_COMPILE_DISABLE{at line} if the job uses torch.compile, which it turns off"},
        {KL_PYTORCH, {SETTING_IS("deterministic_algorithms")},
         "Remove torch.use_deterministic_algorithms(True){at line}, unless runs must be "
         "bitwise reproducible"},
        {"Triton", {SETTING_IS("TRITON_INTERPRET")},
         "Unset TRITON_INTERPRET{at line}, which runs Triton's kernels on the CPU"},
        {"Triton", {SETTING_IS("TRITON_DEBUG")},
         "Unset TRITON_DEBUG{at line}, which adds checks to Triton's kernels"},
        {"JAX", {SETTING_IS("JAX_DISABLE_JIT")},
         "Unset JAX_DISABLE_JIT{at line}, which runs every operation by itself"}),

    [KL_COLLECTIVE] = (const struct kl_framework_row[]){
#define COLLECTIVE_KERNEL(framework, text) {framework, {KERNEL_HAS(text)}},
#include "libkernalin/format/collective_kernels.def"
        {0}},
    [KL_NCCL_KERNEL] = ROWS(
        {"NCCL", {KERNEL_HAS("nccl")}}),
    [KL_POINT_TO_POINT] = ROWS(
        {"NCCL", {KERNEL_HAS("SendRecv")}}),
    [KL_ASSERTING_KERNEL] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("nll_loss")}, LABEL_FIX},
        {KL_PYTORCH, {KERNEL_HAS("NLLLoss")}, LABEL_FIX},
        {KL_PYTORCH, {KERNEL_HAS("MultiMarginLoss")}, LABEL_FIX},
        {KL_PYTORCH, {KERNEL_HAS("binary_cross_entropy")},
         "Check that the inputs and targets of the loss{at line} are in 0 to 1, with no NaN; "
         "BCEWithLogitsLoss takes logits"},
        {KL_PYTORCH, {KERNEL_HAS("indexSelect")}, TOKEN_FIX},
        {KL_PYTORCH, {KERNEL_HAS("vectorized_gather_kernel")}, TOKEN_FIX},
        {KL_PYTORCH, {KERNEL_HAS("EmbeddingBag")}, TOKEN_FIX},
        {KL_PYTORCH, {KERNEL_HAS("index_elementwise_kernel")}, INDEX_FIX},
        {KL_PYTORCH, {KERNEL_HAS("scatter_gather_elementwise_kernel")}, INDEX_FIX},
        {KL_PYTORCH, {KERNEL_HAS("indexFunc")}, INDEX_FIX},
        {KL_PYTORCH, {KERNEL_HAS("indexing_backward_kernel")}, INDEX_FIX},
        {KL_PYTORCH, {KERNEL_HAS("_assert_async")}, SAMPLING_FIX},
        {KL_PYTORCH, {KERNEL_HAS("sampleMultinomial")}, SAMPLING_FIX},
        {KL_PYTORCH, {KERNEL_HAS("triton_"), KERNEL_HAS("nll_loss")}, LABEL_FIX},
        {KL_PYTORCH, {KERNEL_HAS("triton_"), KERNEL_HAS("embedding")}, TOKEN_FIX},
        {KL_PYTORCH, {KERNEL_HAS("triton_"), KERNEL_HAS("index")}, INDEX_FIX},
        {KL_PYTORCH, {KERNEL_HAS("triton_"), KERNEL_HAS("gather")}, INDEX_FIX},
        {KL_PYTORCH, {KERNEL_HAS("triton_"), KERNEL_HAS("scatter")}, INDEX_FIX},
        {KL_CUDA, .fix = "Find the condition that failed in the job's stderr, and check the inputs "
                         "of the kernel{at line} against it"}),
    [KL_WAITING_KERNEL] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("spin_kernel")}},
        {KL_CUDA, {KERNEL_HAS("wait")}},
        {KL_CUDA, {KERNEL_HAS("Wait")}},
        {KL_CUDA, {KERNEL_HAS("barrier")}},
        {KL_CUDA, {KERNEL_HAS("Barrier")}}),
    [KL_VENDOR_KERNEL] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("at::")}},
        {KL_PYTORCH, {KERNEL_HAS("at_cuda_detail")}},
        {KL_PYTORCH, {KERNEL_HAS("c10::")}},
        {KL_PYTORCH, {KERNEL_HAS("fmha")}},
        {KL_PYTORCH, {KERNEL_HAS("softmax_warp_")}},
        {KL_PYTORCH, {KERNEL_HAS("triton_")}},
        {"cuBLAS", {KERNEL_HAS("cublas")}},
        {"cuBLAS", {KERNEL_HAS("nvjet")}},
        {"cuBLAS", {KERNEL_HAS("xmma")}},
        {"cuBLAS", {KERNEL_HAS("ampere_")}},
        {"cuBLAS", {KERNEL_HAS("volta_")}},
        {"cuBLAS", {KERNEL_HAS("turing_")}},
        {"cuBLAS", {KERNEL_HAS("gemv2")}},
        {"cuBLAS", {KERNEL_HAS("gemvx")}},
        {"cuBLAS", {KERNEL_HAS("gemmk1")}},
        {"cuBLAS", {KERNEL_HAS("splitKreduce")}},
        {"cuBLAS", {KERNEL_HAS("sgemm_largek")}},
        {"cuDNN", {KERNEL_HAS("cudnn")}},
        {"cuDNN", {KERNEL_HAS("convolve_s")}},
        {"CUTLASS", {KERNEL_HAS("cutlass")}},
        {"CUB", {KERNEL_HAS("cub::")}},
        {"Thrust", {KERNEL_HAS("thrust::")}},
        {"cuFFT", {KERNEL_HAS("cufft")}},
        {"cuSPARSE", {KERNEL_HAS("cusparse")}},
        {"NCCL", {KERNEL_HAS("nccl")}},
        {"rocBLAS", {KERNEL_HAS("Cijk_")}},
        {"rocBLAS", {KERNEL_HAS("rocblas_")}},
        {"rocPRIM", {KERNEL_HAS("rocprim::")}},
        {"MIOpen", {KERNEL_HAS("MIOpen")}},
        {"MIOpen", {KERNEL_HAS("miopen")}},
        {"MIOpen", {KERNEL_HAS("_gtcx")}},
        {"MIOpen", {KERNEL_HAS("batched_transpose_")}},
        {"Composable Kernel", {KERNEL_HAS("ck::")}},
        {"Composable Kernel", {KERNEL_HAS("ck_tile::")}},
        {"RCCL", {KERNEL_HAS("rccl")}},
        {"MAGMA", {KERNEL_HAS("magma")}},
        {"FlashAttention", {KERNEL_HAS("flash::")}},
        {"CuPy", {KERNEL_HAS("cupy_")}},
        {"XLA", {KERNEL_HAS("_fusion")}}),
    [KL_MATMUL] = ROWS(
        {KL_CUDA, {KERNEL_HAS("gemm")}},
        {KL_CUDA, {KERNEL_HAS("Gemm")}},
        {KL_CUDA, {KERNEL_HAS("GEMM")}},
        {KL_CUDA, {KERNEL_HAS("matmul")}},
        {KL_CUDA, {KERNEL_HAS("MatMul")}},
        {KL_CUDA, {KERNEL_HAS("Matmul")}},
        {KL_CUDA, {KERNEL_HAS("mat_mul")}},
        {KL_CUDA, {KERNEL_HAS("fprop")}},
        {KL_CUDA, {KERNEL_HAS("dgrad")}},
        {KL_CUDA, {KERNEL_HAS("wgrad")}},
        {KL_CUDA, {KERNEL_HAS("conv2d")}},
        {KL_CUDA, {KERNEL_HAS("conv3d")}},
        {KL_CUDA, {KERNEL_HAS("convolve")}}),
    [KL_THIN_MATMUL] = ROWS(
        {KL_CUDA, {KERNEL_HAS("gemv")}},
        {KL_CUDA, {KERNEL_HAS("Gemv")}},
        {KL_CUDA, {KERNEL_HAS("gemmk1")}},
        {KL_CUDA, {KERNEL_HAS("depthwise")}},
        {KL_CUDA, {KERNEL_HAS("Depthwise")}}),
    [KL_PLANNED_ATTENTION] = ROWS(
        {"cuDNN", {KERNEL_HAS("cudnn"), KERNEL_HAS("sdpa")}},
        {KL_PYTORCH, .fix = "If lengths change, pad them to a few sizes, or call "
                            "torch.backends.cuda.enable_cudnn_sdp(False)"}),
    [KL_NAN_CHECK] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("CompareEqFunctor")}},
        {KL_PYTORCH, {KERNEL_HAS("or_kernel_cuda")}}),
    [KL_GENERIC_WORD] = ROWS(
        {"C++", {KERNEL_IS("anonymous")}},
        {"C++", {KERNEL_IS("namespace")}},
        {"C++", {KERNEL_IS("lambda")}},
        {"C++", {KERNEL_IS("operator")}},
        {"C++", {KERNEL_IS("const")}},
        {"C++", {KERNEL_IS("unsigned")}},
        {"C++", {KERNEL_IS("signed")}},
        {"C++", {KERNEL_IS("long")}},
        {"C++", {KERNEL_IS("short")}},
        {"C++", {KERNEL_IS("int")}},
        {"C++", {KERNEL_IS("char")}},
        {"C++", {KERNEL_IS("bool")}},
        {"C++", {KERNEL_IS("void")}},
        {"C++", {KERNEL_IS("float")}},
        {"C++", {KERNEL_IS("double")}},
        {"C++", {KERNEL_IS("true")}},
        {"C++", {KERNEL_IS("false")}},
        {"C++", {KERNEL_IS("array")}},
        {KL_PYTORCH, {KERNEL_IS("Array")}},
        {KL_PYTORCH, {KERNEL_IS("BFloat16")}},
        {KL_PYTORCH, {KERNEL_IS("Half")}},
        {KL_PYTORCH, {KERNEL_IS("TensorIterator")}},
        {KL_PYTORCH, {KERNEL_IS("TensorIteratorBase")}},
        {KL_PYTORCH, {KERNEL_IS("BinaryFunctor")}},
        {KL_PYTORCH, {KERNEL_IS("AUnaryFunctor")}},
        {KL_PYTORCH, {KERNEL_IS("BUnaryFunctor")}},
        {KL_PYTORCH, {KERNEL_IS("gpu_kernel_impl")}},
        {KL_PYTORCH, {KERNEL_IS("gpu_kernel_impl_nocast")}},
        {KL_PYTORCH, {KERNEL_IS("ReduceOp")}},
        {KL_PYTORCH, {KERNEL_IS("func_wrapper_t")}},
        {KL_PYTORCH, {KERNEL_IS("TensorListMetadata")}},
        {KL_PYTORCH, {KERNEL_IS("TensorListScalarListMetadata")}}),

    [KL_GENERATED_KERNEL] = ROWS(
        {"torch.compile", {KERNEL_HAS("triton_poi_")}},
        {"torch.compile", {KERNEL_HAS("triton_per_")}},
        {"torch.compile", {KERNEL_HAS("triton_red_")}},
        {"torch.compile", {KERNEL_HAS("triton_for_")}},
        {"XLA", {KERNEL_HAS("loop_"), KERNEL_HAS("_fusion")}},
        {"XLA", {KERNEL_HAS("input_"), KERNEL_HAS("_fusion")}}),
    [KL_TRANSPOSES_IMAGES] = ROWS(
        {"MIOpen", {KERNEL_HAS("batched_transpose_")}},
        {"cuDNN", {KERNEL_HAS("nchwToNhwc")}},
        {"cuDNN", {KERNEL_HAS("nhwcToNchw")}}),
    [KL_ATTENDS] = ROWS(
        {"cuDNN", {KERNEL_HAS("sdpa")}},
        {"cuDNN", {KERNEL_HAS("compute_dot_do_o")}},
        {"cuDNN", {KERNEL_HAS("convert_dq_to_16bits")}},
        {KL_PYTORCH, {KERNEL_HAS("fmha")}},
        {"FlashAttention", {KERNEL_HAS("flash_fwd")}},
        {"FlashAttention", {KERNEL_HAS("flash_bwd")}},
        {KL_CUDA, {KERNEL_HAS("attention")}},
        {KL_CUDA, {KERNEL_HAS("Attention")}},
        {KL_CUDA, {KERNEL_HAS("attn")}},
        {KL_CUDA, {KERNEL_HAS("Attn")}}),
    [KL_PART_OF_MATMUL] = ROWS(
        {"cuBLAS", {KERNEL_HAS("nvjet")}},
        {"cuBLAS", {KERNEL_HAS("splitKreduce")}},
        {"cuDNN", {KERNEL_HAS("scudnn")}},
        {"cuDNN", {KERNEL_HAS("winograd")}},
        {"cuDNN", {KERNEL_HAS("fft2d_")}},
        {"torch.compile", {KERNEL_HAS("triton_tem_")}},
        {"MIOpen", {KERNEL_HAS("miopenSp3AsmConv")}},
        {"Composable Kernel", {KERNEL_HAS("ck::"), KERNEL_HAS("grouped_conv")}},
        {"rocBLAS", {KERNEL_HAS("Cijk_")}}),
    [KL_COPIES] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("direct_copy_kernel")}},
        {KL_PYTORCH, {KERNEL_HAS("16_copy_kernel")}},
        {KL_PYTORCH, {KERNEL_HAS("copy_device_to_device")}},
        {KL_PYTORCH, {KERNEL_HAS("CatArrayBatchedCopy")}},
        {KL_PYTORCH, {KERNEL_HAS("chunk_cat")}},
        {KL_PYTORCH, {KERNEL_HAS("split_with_sizes_copy")}},
        {KL_PYTORCH, {KERNEL_HAS("multi_tensor_apply"), KERNEL_HAS("Copy")}}),
    [KL_NORMALIZES_NCHW] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("batch_norm_collect_statistics_kernel")}},
        {KL_PYTORCH, {KERNEL_HAS("batch_norm_transform_input_kernel")}},
        {KL_PYTORCH, {KERNEL_HAS("batch_norm_backward_kernel")}}),
    [KL_SOFTMAX] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("softmax_warp_")}},
        {KL_PYTORCH, {KERNEL_HAS("cunn_SoftMax")}}),
    [KL_UPDATES_IN_ONE_PASS] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("multi_tensor_apply"), KERNEL_HAS("Fused")}},
        {"Apex", {KERNEL_HAS("multi_tensor_apply"), KERNEL_HAS("AdamFunctor")}}),
    [KL_APPLIES_TO_LISTS] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("multi_tensor_apply")}}),
    [KL_MOVES_BY_INDEX] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("index")}},
        {KL_PYTORCH, {KERNEL_HAS("indexing_backward")}},
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("gather")}},
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("mbedding")}},
        {KL_PYTORCH, {KERNEL_HAS("compute_grad_weight")}}),
    [KL_SIMPLE_KERNEL] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("elementwise_kernel")}},
        {KL_PYTORCH, {KERNEL_HAS("at::native::reduce_kernel")}}),
    [KL_STREAMS_MEMORY] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("_norm")}},
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("Norm")}},
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("RowwiseMoments")}},
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("GammaBeta")}},
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("dropout")}},
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("pool")}},
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("upsample")}},
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("_pad")}},
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("grid_sampler")}},
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("kernel_scan")}},
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("nll_loss")}},
        {KL_PYTORCH, {KERNEL_HAS("at::"), KERNEL_HAS("SoftMax")}},
        {"MIOpen", {KERNEL_HAS("MIOpenBatchNorm")}},
        {"cuDNN", {KERNEL_HAS("bn_fw_")}},
        {"cuDNN", {KERNEL_HAS("bn_bw_")}},
        {"cuDNN", {KERNEL_HAS("batchnorm_")}}),

    [KL_ON_CUDA_CORES] = ROWS(
        {"cuBLAS", {KERNEL_HAS("xmma"), KERNEL_HAS("_ffma")}},
        {"cuBLAS", {KERNEL_HAS("cutlass"), KERNEL_HAS("simt_sgemm")}},
        {"cuBLAS", {KERNEL_HAS("ampere_sgemm")}},
        {"cuBLAS", {KERNEL_HAS("volta_sgemm")}},
        {"cuBLAS", {KERNEL_HAS("sgemm_largek")}},
        {"rocBLAS", {KERNEL_LIKE("Cijk_A???_B???_SB_*")}},
        {"rocBLAS", {KERNEL_LIKE("Cijk_A???_B???_S_B_*")}},
        {"cuDNN", {KERNEL_HAS("_scudnn")}}),
    [KL_IN_TF32_KERNEL] = ROWS(
        {"cuBLAS", {KERNEL_HAS("tf32")}},
        {"cuBLAS", {KERNEL_HAS("tensorop_s1688")}},
        {"cuBLAS", {KERNEL_LIKE("nvjet*_sss_*")}}),
    [KL_STRIDED_COPY] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("direct_copy_kernel"), KERNEL_HAS("gpu_kernel_impl_nocast")}}),
    [KL_LOG_SOFTMAX] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("LogSoftMax")}}),
    [KL_MATH_ATTENTION] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("isneginf")},
         "scaled_dot_product_attention{at line} fell back to its math backend. Call it under "
         "torch.nn.attention.sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION), whose warnings name the "
         "argument to change"}),
    [KL_UNALIGNED] = ROWS(
        {"cuBLAS", {KERNEL_HAS("cutlass"), KERNEL_LIKE("*tensorop*_align[12]>*")}},
        {"cuBLAS", {KERNEL_HAS("cutlass"), KERNEL_LIKE("*tensorop*f16*_align4>*")}}),
    [KL_CONVOLUTION] = ROWS(
        {"MIOpen", {KERNEL_HAS("_gtcx")}},
        {"cuDNN", {KERNEL_HAS("fprop")}},
        {"cuDNN", {KERNEL_HAS("dgrad")}},
        {"cuDNN", {KERNEL_HAS("wgrad")}},
        {"cuDNN", {KERNEL_HAS("cudnn")}}),
    [KL_TAKES_TANH] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("tanh_kernel")}}),
    [KL_TAKES_POWER] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("pow_tensor_scalar")}}),
    [KL_TAKES_ROOT] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("sqrt_kernel")}}),
    [KL_AVERAGES] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("reduce_kernel"), KERNEL_HAS("MeanOps")}}),
    [KL_SLOW_IN_FP32] = ROWS(
        {KL_PYTORCH, {KERNEL_LIKE("*fmha_cutlass?_f32*")},
         "Run the attention{at line} in bf16 or fp16, as under torch.autocast: FP32 has no fast "
         "attention kernel"},
        {KL_PYTORCH, {KERNEL_LIKE("*conv_depthwise*_kernel<*float, *>(*")},
         "Use bf16 or fp16 and channels_last for the depthwise convolution{at line}, so that cuDNN "
         "runs it"}),
    [KL_SLOW_KERNEL] = ROWS(
        {KL_PYTORCH, {KERNEL_HAS("indexing_backward_kernel")},
         "Use F.embedding or torch.index_select{at line} in place of tensor[indices], or index_add_ "
         "in place of index_put_(accumulate=True): this kernel adds up repeated indices one by one"},
        {KL_PYTORCH, {KERNEL_HAS("kernel_scan_outer_dim")},
         "Scan along the last dimension{at line}, transposing to a contiguous tensor first: this "
         "kernel walks the scanned dimension with one thread"},
        {KL_PYTORCH, {KERNEL_HAS("fmha_cutlass")},
         "Give the attention{at line} no attn_mask, so that FlashAttention can run it: use "
         "is_causal=True, or a kernel that takes each sequence's length"},
        {KL_PYTORCH, {KERNEL_HAS("conv_depthwise")},
         "Use channels_last for the depthwise convolution{at line}, so that cuDNN runs it"},
        {KL_PYTORCH, .fix = "Try torch.compile on the code{at line}, or another operator, dtype or "
                            "memory layout for the same result"},
        {KL_CUDA, .fix = "Look in the kernel{at line} for what its warps wait on: atomics on "
                                "a few addresses, dependent loads or barriers"}),

    [KL_MATMUL_OPERATOR] = ROWS(
        OPERATOR("mm", "ab"), OPERATOR("bmm", "ab"), OPERATOR("mv", "ab"), OPERATOR("dot", "ab"),
        OPERATOR("_int_mm", "ab"), OPERATOR("_scaled_mm", "ab"), OPERATOR("_scaled_mm_v2", "ab"),
        OPERATOR("_grouped_mm", "ab"), OPERATOR("_scaled_grouped_mm", "ab"),
        OPERATOR("addmm", ".ab"), OPERATOR("addmm_", "uab"), OPERATOR("_addmm_activation", ".ab"),
        OPERATOR("baddbmm", ".ab"), OPERATOR("baddbmm_", "uab"),
        OPERATOR("addmv", ".ab"), OPERATOR("addmv_", "uab")),
    [KL_CONVOLUTION_OPERATOR] = ROWS(
        OPERATOR("cudnn_convolution", "xwpsd"),
        OPERATOR("cudnn_convolution_relu", "xw.spd"),
        OPERATOR("cudnn_convolution_add_relu", "xw...spd"),
        OPERATOR("cudnn_convolution_transpose", "Xw"),
        OPERATOR("convolution_backward", "gxw.spdt..m"),
        OPERATOR("_conv_depthwise2d", "xw..spd"),
        OPERATOR("conv_depthwise3d", "xw..spd"),
        OPERATOR("_slow_conv2d_forward", "xw..sp"),
        OPERATOR("_slow_conv2d_backward", "gxw.spm")),
    [KL_ATTENTION_OPERATOR] = ROWS(
        OPERATOR("_flash_attention_forward", "QKVl....c"),
        OPERATOR("_flash_attention_backward", "gQKV..l....c"),
        OPERATOR("_efficient_attention_forward", "QKV.l....c"),
        OPERATOR("_efficient_attention_backward", "gQKV..l.......c"),
        OPERATOR("_cudnn_attention_forward", "qkv.l.....c"),
        OPERATOR("_cudnn_attention_backward", "gqkv.....l....c"),
        OPERATOR("_scaled_dot_product_cudnn_attention", "qkv...c"),
        OPERATOR("_scaled_dot_product_cudnn_attention_backward", "gqkv..........c"),
        {"FlashAttention", {RANGE_STARTS("flash_attn::_flash_attn_forward")}, .arguments = "QKV..c"},
        {"FlashAttention", {RANGE_STARTS("flash_attn::_flash_attn_backward")},
         .arguments = "gQKV.......c"}),
    [KL_MEMORY_OPERATOR] = ROWS(
        OPERATOR("copy_", "o"), OPERATOR("fill_", "o"), OPERATOR("zero_", "o"),
        OPERATOR("normal_", "o"), OPERATOR("uniform_", "o"), OPERATOR("bernoulli_", "o"),
        OPERATOR("_foreach_copy_", "o"), OPERATOR("_foreach_zero_", "o"),
        OPERATOR("_fused_adam_", "u.uuu"), OPERATOR("_fused_adamw_", "u.uuu"),
        OPERATOR("_fused_sgd_", "u.u"),
        OPERATOR("index", "i"), OPERATOR("gather", "i"), OPERATOR("index_select", "i"),
        OPERATOR("take", "i"), OPERATOR("_embedding_bag", "i"), OPERATOR("nll_loss_forward", "i"),
        OPERATOR("_index_put_impl_", "i"), OPERATOR("index_copy_", "i"), OPERATOR("index_add_", "i"),
        OPERATOR("scatter_", "i"), OPERATOR("scatter_add_", "i"), OPERATOR("nll_loss_backward", ".i")),
    [KL_REDUCING_OPERATOR] = ROWS(
        OPERATOR("sum", ""), OPERATOR("mean", ""), OPERATOR("max", ""), OPERATOR("min", ""),
        OPERATOR("amax", ""), OPERATOR("argmax", ""), OPERATOR("any", ""), OPERATOR("all", ""),
        OPERATOR("linalg_vector_norm", ""), OPERATOR("_foreach_norm", "")),

    [KL_BUILT_IN_LAYER] = ROWS(
        {KL_PYTORCH, {FILE_LIKE("*torch?nn?*")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?distributed?*")}},
        {KL_PYTORCH, {FILE_LIKE("*torch?optim?*")}}),
    [KL_BATCHED_MATMUL_NODE] = ROWS(
        {KL_PYTORCH, {FUNCTION_HAS("BmmBackward")}},
        {KL_PYTORCH, {FUNCTION_HAS("BaddbmmBackward")}}),
    [KL_HAS_FUSED_FORM] = ROWS(
        {"Adam", {FILE_LIKE("*torch?optim?adam*.py"), FUNCTION_LIKE("_*_tensor_adam")}},
        {"Adam", {FILE_LIKE("*torch?optim?adamw.py"), FUNCTION_LIKE("_*_tensor_adamw")}},
        {"Adam", {RANGE_STARTS("Optimizer.step#Adam.")}},
        {"Adam", {RANGE_STARTS("Optimizer.step#AdamW.")}},
        {"SGD", {FILE_LIKE("*torch?optim?sgd.py")}},
        {"SGD", {RANGE_STARTS("Optimizer.step#SGD.")}},
        {"Trainer", .fix = "Set optim=\"adamw_torch_fused\" in the TrainingArguments"},
        {"Lightning", .fix = "Pass fused=True to the optimizer in configure_optimizers"},
        {KL_PYTORCH, .fix = "Pass fused=True when you create the optimizer that steps{at line}"}),
    [KL_HAND_WRITTEN_GELU] = ROWS(
        {"Transformers", {FILE_HAS("transformers/activations.py")},
         "In the model's config, set the activation (activation_function or hidden_act) to "
         "\"gelu_pytorch_tanh\", which is one kernel"},
        {KL_PYTORCH, .fix = "Replace the formula{at line} with F.gelu(x, approximate=\"tanh\")"}),
    [KL_HAND_WRITTEN_NORM] = ROWS(
        {"Transformers", {FILE_HAS("transformers/models/")},
         "Compile the norm layers with torch.compile, or swap them for torch.nn.RMSNorm, which is "
         "one kernel from PyTorch 2.9"},
        {KL_PYTORCH, .fix = "Replace the norm{at line} with F.layer_norm or, from PyTorch 2.9, "
                            "F.rms_norm; or wrap its function in torch.compile"}),
    [KL_HAND_WRITTEN_ATTENTION] = ROWS(
        {"Transformers", {FUNCTION_IS("eager_attention_forward")},
         "Load the model with attn_implementation=\"sdpa\""},
        {KL_PYTORCH, {FUNCTION_IS("multi_head_attention_forward")},
         "Pass need_weights=False to the MultiheadAttention{at line}"},
        {KL_PYTORCH, .fix = "Replace the attention{at line} with F.scaled_dot_product_attention"}),
    [KL_HAND_WRITTEN_CHAIN] = ROWS(
        {"Trainer", .fix = "Set torch_compile=True in the TrainingArguments"},
        {KL_PYTORCH, .fix = "Wrap the code{at line}, or the whole model, in torch.compile"}),
    [KL_ALLOWS_TF32] = ROWS(
        {"Trainer", .fix = "Set tf32=True in the TrainingArguments"},
        {"JAX", .fix = "Allow TF32: leave jax_default_matmul_precision at its default"},
        {"CuPy", .fix = "Allow TF32, with CUPY_TF32=1"},
        {KL_PYTORCH, .fix = "Allow TF32, with torch.set_float32_matmul_precision(\"high\")"},
        {KL_CUDA, .fix = "Allow TF32, with cublasSetMathMode(CUBLAS_TF32_TENSOR_OP_MATH)"}),
    [KL_ALLOWS_TF32_CONVOLUTIONS] = ROWS(
        {KL_PYTORCH, .fix = "Allow TF32, with torch.backends.cudnn.allow_tf32 = True"}),
    [KL_USES_16_BITS] = ROWS(
        {"Trainer", .fix = "bf16=True or fp16=True in the TrainingArguments"},
        {"Lightning", .fix = "precision=\"bf16-mixed\" or \"16-mixed\" for the Trainer"},
        {KL_PYTORCH, .fix = "torch.autocast to bf16 or fp16"},
        {KL_CUDA, .fix = "a matmul in bf16 or fp16"}),
    [KL_CHANNELS_LAST] = ROWS(
        {KL_PYTORCH, .fix = "Convert the model and its inputs with "
                            ".to(memory_format=torch.channels_last), or channels_last_3d for Conv3d"},
        {KL_ROCM, .fix = "Set PYTORCH_MIOPEN_SUGGEST_NHWC=1, and convert the model and its inputs "
                         "with .to(memory_format=torch.channels_last)"}),
    [KL_COPIES_FOR_ATTENTION] = ROWS(
        {"Transformers", {FUNCTION_IS("repeat_kv")},
         "Leave out the attention mask where no sequence is padded, or use "
         "attn_implementation=\"flash_attention_2\", so that keys and values are not repeated"},
        {KL_PYTORCH, .fix = "Pass the transposed views{at line} to F.scaled_dot_product_attention "
                            "with no .contiguous(), and enable_gqa=True in place of repeating keys "
                            "and values"}),
    [KL_NEEDLESS_CHECKPOINTING] = ROWS(
        {"Transformers", {FILE_HAS("transformers/modeling_layers.py")},
         "Turn gradient checkpointing off: gradient_checkpointing=False in the TrainingArguments, "
         "or no model.gradient_checkpointing_enable()"},
        {"Trainer", .fix = "Set gradient_checkpointing=False in the TrainingArguments"},
        {KL_PYTORCH, .fix = "Call the layers{at line} directly, and not through "
                            "torch.utils.checkpoint"}),
    [KL_LARGER_BATCH] = ROWS(
        {"Trainer", .fix = "Raise per_device_train_batch_size in the TrainingArguments"},
        {KL_PYTORCH, .fix = "Use a larger batch{at line}, or serve several requests in one"}),

    [KL_SYNC_TO_READ] = ROWS(
        {"JAX", .fix = "At {line}, compute the values inside the jitted step, and fetch them "
                       "together with jax.device_get, only every N steps"},
        {KL_PYTORCH, .fix = "At {line}, accumulate or branch on the GPU (a running sum, "
                            "torch.where), and call .item() only every N steps"},
        {KL_CUDA, .fix = "Make the copy at {line} asynchronous, with pinned memory, and use it a "
                         "step later"}),
    [KL_SYNC_TO_PRINT] = ROWS(
        {KL_PYTORCH, {FILE_HAS("_tensor_str.py")}},
        {KL_PYTORCH, .fix = "Print at {line} only every N steps"}),
    /* A profile has the operators. A recording has only the kernels that count what is selected. */
    [KL_SYNC_FOR_SHAPE] = ROWS(
        {KL_PYTORCH, {FUNCTION_HAS("aten::nonzero")}},
        {KL_PYTORCH, {FUNCTION_HAS("aten::masked_select")}},
        {KL_PYTORCH, {FUNCTION_HAS("aten::_unique")}},
        {KL_PYTORCH, {FUNCTION_HAS("aten::unique")}},
        {KL_PYTORCH, {FUNCTION_HAS("aten::repeat_interleave")}},
        {KL_PYTORCH, {KERNEL_HAS("NonZero")}},
        {KL_PYTORCH, {KERNEL_HAS("nonzero")}},
        {KL_PYTORCH, {KERNEL_HAS("unique")}},
        {"CUB", {KERNEL_HAS("DeviceSelect")}},
        {"CUB", {KERNEL_HAS("DeviceCompact")}},
        {KL_PYTORCH, .fix = "At {line}, keep a fixed shape: torch.where or multiplying by the "
                            "mask, in place of x[mask], nonzero() or unique()"},
        {KL_CUDA, .fix = "Make the copy at {line} asynchronous, with pinned memory, and use it a "
                         "step later"}),
    [KL_SYNC_FOR_SCALER] = ROWS(
        {KL_PYTORCH, {FILE_HAS("amp/grad_scaler.py")}},
        {KL_PYTORCH, .fix = "Give the optimizer at {line} fused=True, or train in bfloat16 with "
                            "no GradScaler"}),
    [KL_SYNC_FOR_UPLOAD] = ROWS(
        {KL_PYTORCH, .fix = "Pass non_blocking=True at {line}"},
        {KL_CUDA, .fix = "Make the copy at {line} asynchronous, with pinned memory, and use it a "
                         "step later"}),
    [KL_EXPLICIT_SYNC] = ROWS(
        {KL_CUDA, .fix = "Remove the synchronization at {line}, or do it less often"}),

    [KL_PAGEABLE_DOWNLOAD] = ROWS(
        {KL_PYTORCH, .fix = "At {line}, copy into a pinned tensor of the same dtype with "
                            "non_blocking=True, on a separate stream, and read it later"},
        {KL_CUDA, .fix = "Allocate the host buffer at {line} with cudaMallocHost, and copy it "
                         "asynchronously on a separate stream"}),
    [KL_PAGEABLE_UPLOAD] = ROWS(
        {"Lightning", {FILE_HAS("lightning"), FUNCTION_IS("move_data_to_device")},
         "Pass pin_memory=True to the DataLoader that Lightning trains on"},
        {"Trainer", {FILE_HAS("accelerate/"), FUNCTION_IS("send_to_device")},
         "Pin the batches that {line} copies: dataloader_pin_memory=True in the TrainingArguments, "
         "or pin_memory=True on your DataLoader"},
        {KL_PYTORCH, .fix = "Pin the memory that {line} copies (pin_memory=True), and copy it "
                            "with non_blocking=True on a separate stream"},
        {KL_CUDA, .fix = "Allocate the host buffer at {line} with cudaMallocHost, and copy it "
                         "asynchronously on a separate stream"}),
    [KL_SMALL_PAGEABLE_UPLOAD] = ROWS(
        {KL_PYTORCH, .fix = "Create the tensors at {line} on the GPU or only once, or pin them and "
                            "pass non_blocking=True"},
        {KL_CUDA, .fix = "Allocate the host buffer at {line} with cudaMallocHost, and copy it "
                         "asynchronously on a separate stream"}),
    [KL_SMALL_KERNELS_AT_LINE] = ROWS(
        {"JAX", .fix = "Move the operations at {line} into the jitted function"},
        {"CuPy", .fix = "Fuse the operations at {line} (cupy.fuse, or an ElementwiseKernel), or "
                        "replay them as a CUDA graph"},
        {KL_PYTORCH, .fix = "Fuse or batch the kernels at {line} (torch.compile), or replay them "
                            "as a CUDA graph"},
        {KL_CUDA, .fix = "Fuse or batch the kernels at {line}, or replay them as a CUDA graph"}),
    [KL_SMALL_KERNELS_THROUGHOUT] = ROWS(
        {"Trainer", .fix = "set torch_compile=True in the TrainingArguments, or use a larger "
                           "per_device_train_batch_size with less gradient accumulation"},
        {"JAX", .fix = "put the whole step in one jitted function"},
        {KL_PYTORCH, .fix = "replay the whole loop as a CUDA graph (torch.compile with "
                            "mode=\"reduce-overhead\")"},
        {KL_CUDA, .fix = "replay the whole loop as a CUDA graph"}),
    [KL_SMALL_COMPILED_KERNELS] = ROWS(
        {KL_PYTORCH, .fix = "The code at {line} is compiled already: pass mode=\"reduce-overhead\" "
                            "as well, to replay it as a CUDA graph, or use a larger batch"}),
    [KL_CUDNN_PLANS] = ROWS(
        {KL_CUDA, .fix = "Pad or resize the inputs{at line} to a few sizes"}),
    [KL_CUDNN_SEARCH] = ROWS(
        {KL_PYTORCH, .fix = "Set torch.backends.cudnn.benchmark = False, or pad or resize the "
                            "inputs{at line} to a few sizes"},
        {"Lightning", .fix = "Pass benchmark=False to the Trainer, or pad or resize the inputs to "
                             "a few sizes"}),
    [KL_AUTOMATIC_GC] = ROWS(
        {"Python", .fix = "Call gc.freeze() once the model and the data are loaded, so that "
                          "collections skip them; or raise the thresholds with gc.set_threshold"}),
    [KL_CALLED_GC] = ROWS(
        {"Python", .fix = "Remove the gc.collect() call{at line}, or make it cheap: call gc.freeze() "
                          "once the model and the data are loaded"}),
    [KL_GC_ON_RANKS] = ROWS(
        {"Python", .fix = "Call gc.freeze() and gc.disable() after set-up, and gc.collect() at the "
                          "same step on every rank"}),
    [KL_LOADER_STALLS_AT_TIMES] = ROWS(
        {"Trainer", .fix = "In the TrainingArguments, set dataloader_persistent_workers=True if "
                           "those steps begin epochs, or else raise dataloader_num_workers and "
                           "dataloader_prefetch_factor"},
        {KL_PYTORCH, .fix = "Give the DataLoader{at line} persistent_workers=True if those steps "
                            "begin epochs, or else raise num_workers and prefetch_factor"}),
    [KL_FAULT_IN_OWN_KERNEL] = ROWS(
        {KL_CUDA, .fix = "Check the indices, masks and sizes in your kernel{at line}; "
                         "compute-sanitizer names the access"}),
    [KL_FAULT_IN_LIBRARY] = ROWS(
        {KL_CUDA, .fix = "Check the kernel's inputs{at line} for indices out of range, over 2^31 "
                         "elements, or memory that was freed or is on another GPU"}),
    [KL_HOST_MEMORY_FULL] = ROWS(
        {KL_PYTORCH, .fix = "Ask for more host memory, or use less: fewer DataLoader workers, a "
                            "smaller prefetch_factor, and no list that grows with each step"},
        {KL_CUDA, .fix = "Ask for more host memory, or use less"}),

    [KL_ROCM_TERM] = ROWS(
        ROCM_TERM("CUDA graph", "HIP graph"),
        ROCM_TERM("CUDA call", "HIP call"),
        ROCM_TERM("calling CUDA", "calling HIP"),
        ROCM_TERM("cudaMallocHost", "hipHostMalloc"),
        ROCM_TERM("cudaMalloc", "hipMalloc"),
        ROCM_TERM("cudaFree", "hipFree"),
        ROCM_TERM(" cuDNN ", " MIOpen "),
        ROCM_TERM("Tensor Cores unused", "Slow precision"),
        ROCM_TERM("Tensor Core", "Matrix Core"),
        ROCM_TERM("TF32 and fp16 keep ", "fp16 keeps "),
        ROCM_TERM(" SMs", " CUs"),
        ROCM_TERM(" warps", " wavefronts"),
        ROCM_TERM("`kernalin run` shows", "A memory snapshot shows")),
};
/* clang-format on */
