/* To support a framework, add rows: {framework, {tests}, fix}. The fix may be left out. */
#include "decoder/frameworks/frameworks.h"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

/* clang-format off */
#define ROWS(...) (const struct kl_framework_row[]){__VA_ARGS__, {0}}
#define FILE_STARTS(text) {KL_OF_FILE, KL_STARTS_WITH, text}
#define FILE_HAS(text) {KL_OF_FILE, KL_CONTAINS, text}
#define FUNCTION_IS(text) {KL_OF_FUNCTION, KL_EQUALS, text}
#define FUNCTION_STARTS(text) {KL_OF_FUNCTION, KL_STARTS_WITH, text}
#define FUNCTION_HAS(text) {KL_OF_FUNCTION, KL_CONTAINS, text}
#define RANGE_STARTS(text) {KL_OF_RANGE, KL_STARTS_WITH, text}
#define KERNEL_IS(text) {KL_OF_KERNEL, KL_EQUALS, text}
#define KERNEL_HAS(text) {KL_OF_KERNEL, KL_CONTAINS, text}
#define LIBRARY_STARTS(text) {KL_OF_LIBRARY, KL_STARTS_WITH, text}

#define LABEL_FIX "Check that every label of the loss{at line} is in 0 to the number of classes " \
                  "minus 1, or is ignore_index"
#define TOKEN_FIX "Check that every index{at line} is below the table's size: a token id below " \
                  "the vocabulary's, a position below the longest sequence"
#define INDEX_FIX "Check that every index{at line} is within the dimension that it indexes"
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

    [KL_SYNC_TO_READ] = ROWS(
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
        {KL_PYTORCH, .fix = "Fuse or batch the kernels at {line} (torch.compile), or replay them "
                            "as a CUDA graph"},
        {KL_CUDA, .fix = "Fuse or batch the kernels at {line}, or replay them as a CUDA graph"}),
    [KL_SMALL_KERNELS_THROUGHOUT] = ROWS(
        {KL_PYTORCH, .fix = "replay the whole loop as a CUDA graph (torch.compile with "
                            "mode=\"reduce-overhead\")"},
        {KL_CUDA, .fix = "replay the whole loop as a CUDA graph"}),
    [KL_LOADER_STALLS_AT_TIMES] = ROWS(
        {KL_PYTORCH, .fix = "Give the DataLoader{at line} persistent_workers=True if those steps "
                            "begin epochs, or else more workers and a larger prefetch_factor"}),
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
};
/* clang-format on */
