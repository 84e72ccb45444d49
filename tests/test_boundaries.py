import pytest

from tests.boundaries import hooks, violations

NAMESAKE = "class Model:\n    def _block(self): ...\n"


def test_the_hooks_are_the_private_methods_of_every_kernel():
    assert {"_prepare", "_block", "_profile"} <= hooks()
    assert not {"_check", "__call__", "replace"} & hooks()


@pytest.mark.parametrize(
    ("path", "code", "is_allowed"),
    [
        ("svm/a.py", "k._block(x, x)", False),
        ("svm/a.py", "self.kernel._block(x, x)", False),
        ("svm/a.py", "getattr(k, '_block')", False),
        ("svm/a.py", NAMESAKE + "kernel._block(x, x)", False),
        ("svm/a.py", NAMESAKE.replace("Model", "Metric(Kernel)") + "metric._block(x, x)", False),
        ("svm/a.py", NAMESAKE + "model._block()", True),
        ("svm/a.py", "kernel._check(checks)", True),
        ("kernels/a.py", "kernel._block(x, x)", True),
        ("kernels/a.py", "jax.devices()[0].platform", False),
        ("svm/a.py", "from kernax._backend.sizes import backend, sizes", False),
        ("svm/a.py", "sys.platform", True),
        ("_backend/a.py", "device.platform", True),
    ],
)
def test_a_planted_line(path, code, is_allowed, tmp_path):
    (tmp_path / path).parent.mkdir()
    (tmp_path / path).write_text(code)
    assert len(list(violations(tmp_path))) == (not is_allowed)
