import pytest
import torch

from tests.commands import python

# Torch cannot forget that a precision was set, so each case has a process of its own.
SCRIPT = """
import torch
from torch.backends import cuda, cudnn
from fedhpo.engines.device import reproducible

def flags():
    parts = cuda.matmul, cudnn.conv, cudnn.rnn
    return [part.fp32_precision == "tf32" for part in parts] + [not cudnn.deterministic]

{setting}
with reproducible(torch.device("cuda")):
    print(any(flags()))
print(all(flags()))
"""


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")
@pytest.mark.parametrize(
    "setting", ["cuda.matmul.allow_tf32 = True", "torch.backends.fp32_precision = 'tf32'"]
)
def test_tf32_is_off_during_a_course_and_back_after_it_however_it_was_set(setting):
    assert python(SCRIPT.format(setting=setting)) == "False\nTrue\n"


def test_a_callers_matmul_precision_is_back_after_a_course():
    script = """
import torch
from fedhpo.engines.device import reproducible

for precision in ("medium", "high", "highest"):
    torch.set_float32_matmul_precision(precision)
    with reproducible(torch.device("cuda")):
        print(torch.backends.cuda.matmul.allow_tf32)
    print(torch.get_float32_matmul_precision())
"""
    assert python(script).split() == ["False", "medium", "False", "high", "False", "highest"]
