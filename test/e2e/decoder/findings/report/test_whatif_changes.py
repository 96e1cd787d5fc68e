"""`whatif --batch` and `--checkpointing` against reruns, on PyTorch's real allocator."""

import json

import pytest
from support import PRELUDE, TRACES, WRAP, kernalin, whatif

JOB = """
    import sys
    from small_models import *
    rows, limit_gib, *options = sys.argv[1:]
    torch.cuda.set_per_process_memory_fraction(float(limit_gib) / 16)
    model = Model(layers=6).cuda()
    model.checkpoints = "checkpoint" in options
    optimizer = torch.optim.AdamW(model.parameters())
    for number in range(3):
        with torch.autocast("cuda", enabled="autocast" in options):
            if "infer" in options:
                with torch.no_grad():
                    forward(model, int(rows))
                continue
            loss = forward(model, int(rows))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print(json.dumps([requested("peak"), torch.cuda.max_memory_reserved()]))
"""


def record(job, rows, *options, limit_gib=15, status=0):
    job.python(PRELUDE + JOB, str(rows), str(limit_gib), *options, status=status)
    return job.traces


def rerun(job, rows, *options, limit_gib=15, status=0):
    job.python(PRELUDE + JOB, str(rows), str(limit_gib), *options, status=status, preload=None)
    return status or pytest.approx(
        json.loads(job.stdout), rel=0.1 if "checkpoint" in options else 0.03
    )


def peaks(answer):
    return [answer["peak_requested_bytes"], answer["peak_reserved_bytes"]]


def refusal(*arguments):
    done = kernalin("whatif", *arguments, status=2)
    assert done.stdout == ""
    return done.stderr


@pytest.mark.parametrize("options", [[], ["autocast"], ["infer"]])
def test_another_batch_has_the_peak_of_a_rerun(warm_job, options):
    traces = record(warm_job, 12, *options)
    for rows in (6, 24, 48):
        answer = whatif(traces, f"--batch=12:{rows}")
        assert peaks(answer) == rerun(warm_job, rows, *options)
        assert (answer["batch"], answer["oom"]) == (rows, False)
    assert answer["basis"].startswith("Recorded shapes")


def test_the_largest_batch_fits_and_two_more_do_not(warm_job):
    answer = whatif(record(warm_job, 12), "--batch=12:max", "--memory-limit=3GiB")
    largest = answer["largest_batch"]
    rerun(warm_job, largest, limit_gib=3)
    rerun(warm_job, largest + 2, limit_gib=3, status=1)
    assert whatif(warm_job.traces, f"--batch=12:{largest + 1}", "--memory-limit=3GiB")["oom"]


def test_no_batch_fits_beside_too_large_a_model(warm_job):
    answer = whatif(record(warm_job, 12), "--batch=12:max", "--memory-limit=300MiB")
    assert (answer["largest_batch"], answer["oom"]) == (0, True)


@pytest.mark.parametrize("rows", [24, 48])
def test_checkpointing_has_the_peak_of_a_rerun(warm_job, rows):
    answer = whatif(record(warm_job, 24), "--checkpointing", f"--batch=24:{rows}")
    assert peaks(answer) == rerun(warm_job, rows, "checkpoint")
    assert answer["checkpointing"]


def test_a_ring_that_begins_within_a_step_gives_the_same_answers(torch_job):
    wrapping = JOB.replace(
        "        loss.backward()", "        number or wrap(2)\n        loss.backward()"
    )
    torch_job.python(PRELUDE + WRAP + wrapping, "24", "15", KERNALIN_RING_SIZE="4M")
    assert torch_job.process()["wrapped"]
    checkpointed = whatif(torch_job.traces, "--checkpointing")
    assert peaks(checkpointed) == rerun(torch_job, 24, "checkpoint")
    assert peaks(whatif(torch_job.traces, "--batch=24:48")) == rerun(torch_job, 48)


def test_checkpointing_adds_about_one_forward_pass():
    """Backward takes twice as long as forward, and some of the step is in neither."""
    answer = whatif(TRACES / "counters/gpt2_train.kernalin", "--checkpointing")
    assert 0.1 < answer["added_share"] < 1 / 3
    other = whatif(TRACES / "gpt2_train.kernalin", "--checkpointing")
    assert peaks(answer) == pytest.approx(peaks(other), rel=0.01)


def test_a_job_that_ended_in_its_first_forward_pass_cannot_tell(warm_job):
    traces = record(warm_job, 400, limit_gib=3, status=1)
    for question in ("400:max", "400:10"):
        assert "before its forward pass ended" in refusal(traces, "--batch", question)
    assert whatif(traces, "--batch=400:399")["oom"]


@pytest.mark.parametrize(
    ("options", "question", "reason"),
    [
        ([], "--batch=7:14", "no multiple of 7"),
        (["infer"], "--checkpointing", "no backward pass"),
        (["checkpoint"], "--checkpointing", "already"),
    ],
)
def test_it_refuses_what_the_trace_cannot_tell(warm_job, options, question, reason):
    assert reason in refusal(record(warm_job, 12, *options), question)


def test_a_job_with_no_model_has_no_batch(warm_job):
    warm_job.python(PRELUDE + "    kept = [mib(64) for _ in range(8)]")
    assert "no forward pass" in refusal(warm_job.traces, "--batch=4:8")


@pytest.mark.parametrize(
    "text", ["8", "8:", ":8", "0:4", "4:0", "-4:8", "4:8:9", "1.5:3", "max:4", f"1:{1 << 70}"]
)
def test_a_bad_batch_says_what_to_give(text):
    assert "as in 8:4 or 8:max" in refusal(TRACES / "gpt2_train.kernalin", f"--batch={text}")
