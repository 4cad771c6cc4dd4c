"""Files that `coadapt fit` wrote in format 1 must stay readable, so their layout is spelt out here."""

import numpy as np
import pytest

from coadapt.core.errors import BadInput
from coadapt.decode.fitted import ValueHead, Vectors

FORMAT_1 = {
    Vectors: {"shift": [[1.0, 2.0]], "detector": [[3.0, 4.0]], "threshold": [5.0]},
    ValueHead: {"centre": [1.0], "scale": [2.0], "inner": [[3.0]], "bias": [4.0], "outer": [5.0]},
}


@pytest.mark.parametrize("kind", FORMAT_1)
def test_format_1_is_read_and_an_unknown_format_is_refused(kind, tmp_path):
    np.savez(tmp_path / "old.npz", format=1, **FORMAT_1[kind])
    np.savez(tmp_path / "new.npz", format=99, **FORMAT_1[kind])

    read = kind.read(tmp_path / "old.npz")

    assert {name: array.tolist() for name, array in vars(read).items()} == FORMAT_1[kind]
    with pytest.raises(BadInput, match="another kind or format"):
        kind.read(tmp_path / "new.npz")
