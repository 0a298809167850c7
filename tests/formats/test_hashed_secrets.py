"""The first release hashed some secrets along with a lock's inputs. Those locks stay current."""

from torchproof._config.load import load_config
from torchproof._lock.lock import _inputs_digest
from torchproof._lock.plan import _key

DEPENDENCIES = """\
--extra-index-url https://me:it's@example.org/Vb3nQ9xT7mB2pL5w/simple
-f https://me:a"b@c/d@example.org/links.html
-i https://me:plain@example.org/simple
lib @ https://me:it's@example.org/Vb3nQ9xT7mB2pL5w/lib-1-py3-none-any.whl
git+https://me:a@b'c@example.org/Vb3nQ9xT7mB2pL5w/a.git?token=abc
git+https://me:plain@example.org/t/Vb3nQ9xT7mB2pL5w/b.git
-r https://me:it's@example.org/more.txt
/home/me/wheels/c.tar.gz
"""
CONFIG = """\
[matrix]
os = ["linux-x86_64"]
from = ["deps.txt"]
requirements = ["d @ https://me:it's@example.org/d-1-py3-none-any.whl"]
"""


def test_inputs_and_plan_keys_are_those_of_the_first_release(project):
    project.write("deps.txt", DEPENDENCIES)
    config = load_config(project.write("torchproof.toml", CONFIG))
    (request,) = config.requests
    hashes = _inputs_digest(config, request), _key(request, config)
    assert hashes == ("5cd0510069174d15", "linux-x86_64 - - - - - - e9cbc7374e90")
