"""The whatif command: what it accepts, what it explains, and what it owns up to."""

import json

import pytest
from composer import Composer
from support import GIB, MIB, PRELUDE, TRACES, kernalin, whatif

FRAGMENTED = TRACES / "fragmentation.kernalin"
TEXTS = [
    "",
    " expandable_segments : True , max_split_size_mb: 64",
    "expandable_segments:True,",
    "expandable_segments:true",
    "expandable_segments:1",
    "expandable_segments",
    "expandable_segments=True",
    "expandable_segment:True",
    "expandable_segments:True;max_split_size_mb:64",
    "expandable_segments:True max_split_size_mb:64",
    "max_split_size_mb:19",
    "max_split_size_mb:20",
    "max_split_size_mb:128MB",
    "max_split_size_mb:64.5",
    "max_split_size_mb:",
    "max_split_size_mb:big",
    "max_split_size_mb:32,large_segment_size_mb:64",
    "max_non_split_rounding_mb:10",
    "large_segment_size_mb:10",
    "large_segment_size_mb:11",
    "roundup_power2_divisions:3",
    "roundup_power2_divisions:0",
    "roundup_power2_divisions:1",
    "roundup_power2_divisions:[256:1,512:2,>:0]",
    "roundup_power2_divisions:[300:2]",
    "roundup_power2_divisions:[256:3]",
    "roundup_power2_divisions:[256:2",
    "garbage_collection_threshold:0",
    "garbage_collection_threshold:.5",
    "garbage_collection_threshold:1.0",
    "per_process_memory_fraction:1.5",
    "backend:native",
    "backend:other",
    "pinned_use_background_threads:True,release_lock_on_cudamalloc:False",
    "throw_on_cudamalloc_oom:True",
]


def test_it_accepts_just_what_pytorch_accepts(warm_job):
    warm_job.python(PRELUDE + f"""
    def is_accepted(text):
        if not os.fork():
            with contextlib.suppress(Exception):
                torch.cuda.memory._set_allocator_settings(text)
                os._exit(0)
            os._exit(1)
        return os.wait()[1] == 0
    print(json.dumps([is_accepted(text) for text in {TEXTS}]))
    mib(1)
    """)  # fmt: skip
    ours = [kernalin("whatif", warm_job.traces, "--conf", t, status=None).returncode for t in TEXTS]
    theirs = [0 if accepted else 2 for accepted in json.loads(warm_job.stdout)]
    assert dict(zip(TEXTS, ours, strict=True)) == dict(zip(TEXTS, theirs, strict=True))


@pytest.mark.parametrize(
    ("option", "fix"),
    [
        ("--conf=expandible_segment:True", "did you mean expandable_segments?"),
        ("--conf=max_split_size:128", "did you mean max_split_size_mb?"),
        ("--conf=expandable_segments=True", "colon"),
        ("--conf=expandable_segments:true", "with a capital"),
        ("--conf=backend:cudaMallocAsync", "rerun the job"),
        ("--conf=\x1b[31m:1", "\\x1b"),
        ("--memory-limit=24", "24GiB"),
        ("--device=7", "leave --device out"),
    ],
)
def test_a_mistake_is_explained(option, fix):
    done = kernalin("whatif", FRAGMENTED, option, status=2)
    assert fix in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("conf", "why"),
    [
        ("garbage_collection_threshold:0.6", "without a memory fraction"),
        ("max_non_split_rounding_mb:512", "without max_split_size_mb"),
        ("roundup_power2_divisions:1", "one division"),
        ("pinned_use_background_threads:True", "the layout of GPU memory"),
        ("max_split_size_mb:4096", "in this job"),
    ],
)
def test_a_setting_that_would_do_nothing_is_explained(conf, why):
    answer = whatif(FRAGMENTED, "--conf", conf)
    (note,) = answer["notes"]
    assert "does nothing" in note
    assert why in note
    assert answer["change_bytes"] == 0


@pytest.mark.parametrize("trace", sorted(TRACES.glob("*.kernalin*")), ids=lambda path: path.name)
def test_recordings_from_an_h200_replay_exactly(trace):
    answer = whatif(trace, "--conf=")
    assert answer["recorded"]["exact"]
    assert answer["peak_reserved_bytes"] == answer["recorded"]["peak_reserved_bytes"]


def test_the_search_ranks_the_settings():
    answer = whatif(FRAGMENTED)
    peaks = [setting["peak_reserved_bytes"] for setting in answer["settings"]]
    assert answer["conf"] == "expandable_segments:True"
    assert peaks[0] <= 1.01 * min(peaks) < 0.6 * answer["recorded"]["peak_reserved_bytes"]
    assert sum(setting["as_recorded"] for setting in answer["settings"]) == 1
    screen = kernalin("whatif", FRAGMENTED).stdout
    assert screen.endswith("export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True\n")


def test_the_search_recommends_nothing_for_a_job_that_wastes_nothing():
    assert whatif(TRACES / "fragmentation_fixed.kernalin")["as_recorded"]


def test_a_limit_names_the_request_that_fails():
    answer = whatif(FRAGMENTED, "--conf=", "--memory-limit=3GiB")
    assert (answer["oom"], answer["new_oom"], answer["refused_bytes"]) == (True, True, 2 * GIB)
    assert answer["refused_site"]["function"] == "score"
    assert not whatif(FRAGMENTED, "--memory-limit=3GiB")["oom"]


def test_the_search_keeps_other_settings_and_respects_ipc(warm_job):
    warm_job.python(PRELUDE + """
    import cu
    mib(4096)
    kept = mib(8)
    cu.cuIpcGetMemHandle(ctypes.create_string_buffer(64), kept.data_ptr())
    mib(4096)
    """, PYTORCH_CUDA_ALLOC_CONF="roundup_power2_divisions:[4:2,>:1],"
    "pinned_num_register_threads:2")  # fmt: skip
    answer = whatif(warm_job.traces)
    assert answer["conf"] == "max_split_size_mb:512,pinned_num_register_threads:2"
    assert "IPC" in answer["settings"][0]["ruled_out"]


def test_a_trace_that_ends_at_the_failure_proves_little(warm_job):
    warm_job.python(
        PRELUDE + "    mib(4096); kept = mib(8); mib(4096)", STANDIN_MEMORY_MIB=6000, status=1
    )
    own, other = whatif(warm_job.traces, "--conf=", "--conf=expandable_segments:True")["settings"]
    assert (own["oom"], own["new_oom"], other["oom"]) == (True, False, False)
    assert "only that this allocation" in whatif(warm_job.traces)["limits"][0]


def test_settings_that_change_as_the_job_runs_are_followed(warm_job):
    warm_job.python(PRELUDE + """
    kept = []
    confs = ["", "expandable_segments:True", "max_split_size_mb:40", "expandable_segments:False"]
    for conf in confs * 2:
        torch.cuda.memory._set_allocator_settings(conf)
        kept += [mib(size) for size in (0.1, 3, 15, 70, 33)]
        del kept[::3]
    """)  # fmt: skip
    answer = whatif(warm_job.traces, "--conf=")
    assert answer["recorded"]["exact"]
    assert any("changes the settings" in limit for limit in answer["limits"])


def test_a_recording_that_the_policy_does_not_explain_is_owned_up_to(tmp_path):
    trace = Composer()
    for index in range(3):  # no allocator would take a new segment each time
        trace.allocator(3, (index + 1) * GIB, 100 * MIB, 1)
        for op in range(3):
            trace.allocator(op, (index + 1) * GIB, 100 * MIB, 1)
    path = trace.write(tmp_path / "odd.kernalin")
    recorded = whatif(path, "--conf=")["recorded"]
    assert (recorded["exact"], recorded["error_bytes"]) == (False, -200 * MIB)
    assert "Do not rely" in " ".join(kernalin("whatif", path).stdout.split())


def test_a_job_without_the_caching_allocator(job):
    job.python("import cu; cu.use_device(); cu.alloc(1 << 20)")
    assert "did not use PyTorch" in kernalin("whatif", job.traces, status=2).stderr


def test_each_gpu_is_replayed_and_the_hardest_pressed_comes_first(warm_job):
    warm_job.python(
        PRELUDE + '    kept = mib(100), torch.empty(300 << 20, dtype=torch.uint8, device="cuda:1")'
    )
    answer = whatif(warm_job.traces, "--conf=", "--memory-limit=200MiB")
    assert [(each["device"], each["oom"]) for each in (answer, *answer["others"])] == [
        (1, True),
        (0, False),
    ]
    assert whatif(warm_job.traces, "--device=0")["peak_reserved_bytes"] == 100 * MIB


@pytest.mark.parametrize(
    "form",
    [
        "export PYTORCH_CUDA_ALLOC_CONF={}",
        "  export PYTORCH_ALLOC_CONF='{}';\r\n",
        'PYTORCH_HIP_ALLOC_CONF="{}"  # for the long sequences',
        "PYTORCH_CUDA_ALLOC_CONF={} python train.py --steps 3",
        'PYTORCH_CUDA_ALLOC_CONF="{}" torchrun train.py',
        "ENV PYTORCH_CUDA_ALLOC_CONF {}",
        "PYTORCH_CUDA_ALLOC_CONF: {}",
        'os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "{}"',
        "os.environ.setdefault('PYTORCH_CUDA_ALLOC_CONF', '{}')",
        "\u201c{}\u201d",
        "\u00a0'{}' ",
    ],
)
@pytest.mark.parametrize("comma", [",", " , "])
def test_a_pasted_setting_is_the_setting(form, comma):
    path, conf = TRACES / "timed/oom.kernalin", "expandable_segments:True,max_split_size_mb:64"
    pasted = form.format(conf.replace(",", comma))
    assert whatif(path, "--conf", pasted) == whatif(path, "--conf", conf)
