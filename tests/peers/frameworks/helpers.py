"""What the tests share."""

import contextlib
import functools

import spmd


@functools.cache
def device_mesh(mesh):
    return spmd.torch.to_device_mesh(mesh, "cpu")


def prepared(*functions):
    """Has the parent call `functions`, which cache their results, before it forks the ranks."""

    def decorate(test):
        test.prepare = lambda: [function() for function in functions]
        return test

    return decorate


@contextlib.contextmanager
def refused(words):
    try:
        yield
    except spmd.Error as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error says {words!r}")
