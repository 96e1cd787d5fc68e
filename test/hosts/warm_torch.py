"""Imports PyTorch once, and forks for each script that a line on stdin asks for."""

import gc
import json
import os
import sys

import torch._dynamo  # noqa: F401  (an optimizer would import it)

gc.freeze()  # or each child would copy every page as it exits
while line := sys.stdin.readline():
    if not (child := os.fork()):
        break
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
else:
    os._exit(0)

sys.argv, variables, outputs = json.loads(line)
os.environ.update(variables)
os.chdir(os.path.dirname(sys.argv[0]))
sys.path.insert(0, os.getcwd())
for number, path in enumerate([os.devnull, *outputs]):
    with open(path, "w" if number else "r") as stream:
        os.dup2(stream.fileno(), number)
with open(sys.argv[0]) as script:
    code = compile(script.read(), sys.argv[0], "exec")
exec(code, {"__name__": "__main__", "__file__": sys.argv[0]})
