"""What a report must say of each job in hosts/oom_causes.py, and how its advice is applied."""

from support import HOSTS, line_with, warnings_of

JOB = HOSTS / "oom_causes.py"
# The reason, the mark of a line that the finding names, a word of its advice, and the job's fix.
REASONS = {
    "logits": ("logits", None, "chunk", None),
    "activations": ("activations", None, "", None),
    "second_step": ("activations", None, "", None),
    "one_long_sequence": ("activations", None, "checkpoint", None),
    "optimizer_temporaries": ("optimizer-temporaries", "# steps", "fused=True", None),
    "model_state": ("model-state", None, "No batch size helps", None),
    "kept_graphs": ("kept-graphs", "# evaluates", "no_grad", "no_grad"),
    "listed_outputs": ("gathered-outputs", "# predicts", "argmax", "argmax"),
    "joined_outputs": ("gathered-outputs", "# joins", "argmax", "argmax"),
    "kept_views": ("kept-tensors", "# makes logits", ".clone()", "clone"),
    "kept_checkpoint": ("loaded-checkpoint", "# loads", "map_location", "cpu"),
    "shape_bug": ("oversized-request", "# broadcasts", "shape bug", "squeeze"),
}
FIX_WORDS = {"checkpointing": "checkpoint", "fused-optimizer": "fused"}


def assert_explained(report, name):
    reason, mark, word, _ = REASONS[name]
    finding = warnings_of(report)[0]
    metrics = finding["metrics"]
    assert (finding["rule"], metrics["cause"], metrics["reason"]) == ("oom", "capacity", reason)
    assert word in finding["advice"]
    if mark:
        assert f"{JOB.name}:{line_with(JOB, mark)}" in finding["advice"]
    if name in ("optimizer_temporaries", "one_long_sequence", "model_state", "shape_bug"):
        assert metrics["batch_divisor"] is None
    return finding


def fix_options(name, finding):
    """The job's arguments and variables that do as the finding says. None if it cannot."""
    metrics, own_word = finding["metrics"], REASONS[name][3]
    words = [FIX_WORDS.get(fix) for fix in (metrics["fix"] or "").split(",")]
    words += [own_word, metrics["batch_divisor"] and str(metrics["batch_divisor"])]
    words += ["accumulate" if "accumulation" in finding["advice"] else None]
    variables = {"PYTORCH_CUDA_ALLOC_CONF": metrics["conf"]} if metrics["fix"] else {}
    assert any(words) or name == "model_state"
    variables = {variable: value for variable, value in variables.items() if value}
    return any(words) and (list(filter(None, words)), variables)
