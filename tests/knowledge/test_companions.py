from torchproof._knowledge.companions import is_part_of_torch


def test_python_helpers_named_for_cuda_are_no_part_of_torch():
    packages = ("cuda-toolkit", "nvidia-cublas", "libmagma", "cuda-pathfinder", "numpy")
    assert list(map(is_part_of_torch, packages)) == [True, True, True, False, False]
