"""`slurm/` holds what Slurm 26.05.3 printed. `beyond/` holds what Shoal does better."""

import pytest

from harness.cluster import needs_root
from harness.transcript import TRANSCRIPTS, replay


@needs_root
@pytest.mark.parametrize("path", sorted(TRANSCRIPTS.glob("*/*.t")), ids=lambda path: path.stem)
def test_transcript(lab, path):
    assert replay(lab, path.read_text()) == path.read_text()
