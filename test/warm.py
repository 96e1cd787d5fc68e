"""PyTorch jobs that skip its import, which is most of a short job's time.

For tests of the rules. Tests of the hooks need a process that starts as a user's does.
"""

import json
import os
import select
import signal

from support import HOSTS, LIBRARY, PYTHON, STANDIN_TORCH, TIMEOUT, Job


class Parent(Job):
    """A process that has imported PyTorch, and never uses the GPU."""

    def __init__(self, folder, preload):
        super().__init__(folder, STANDIN_TORCH)
        popen = {"start_new_session": True, "stderr": None}
        self.server = self.start(PYTHON, HOSTS / "warm_torch.py", preload=preload, popen=popen)

    def fork(self, *request):
        print(json.dumps(request, default=str), file=self.server.stdin, flush=True)
        if not select.select([self.server.stdout], [], [], TIMEOUT)[0]:
            os.killpg(self.server.pid, signal.SIGKILL)
            raise TimeoutError
        return int(self.server.stdout.readline())


def is_read_late(name, value):
    if name == "PYTORCH_CUDA_ALLOC_CONF":
        return "backend" not in value
    return name.startswith("STANDIN_")


class WarmJob(Job):
    def __init__(self, folder, parent_with):
        super().__init__(folder, STANDIN_TORCH)
        self.parent_with = parent_with

    def python(self, source, *arguments, status=0, preload=LIBRARY, **options):
        if not all(is_read_late(*option) for option in options.items()):
            return super().python(source, *arguments, status=status, preload=preload, **options)
        parent = self.parent_with(preload)
        outputs = [self.folder / name for name in ("stdout", "stderr")]
        variables = {name: str(value) for name, value in options.items()}
        code = parent.fork([self.script(source)[1], *arguments], variables, outputs)
        # The recorder chose its folder when the parent started.
        self.traces.mkdir(exist_ok=True)
        for trace in parent.files:
            trace.rename(self.traces / trace.name)
        self.stdout, self.stderr = (path.read_text(errors="replace") for path in outputs)
        assert status is None or code == status, self.stderr
        return self
