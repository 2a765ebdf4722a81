"""Usage: python tests/fuzz/fuzz.py log|bundle|checkpoint|signed|stream|events SECONDS

What it finds goes to `found/`, where the test suite runs it from then on.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.append(str(Path(__file__).parents[2]))

with atheris.instrument_imports(include=["bernstein"]):
    import reply_targets
    import targets

name, seconds = sys.argv[1:]
found = Path(__file__).parent / "found"
found.mkdir(exist_ok=True)
corpus = Path(tempfile.mkdtemp(prefix="bernstein-corpus-"))
if name in targets.SEEDS:
    shutil.copy(targets.SEEDS[name], corpus)
if name == "stream":
    for number, seed in enumerate(reply_targets.STREAM_SEEDS):
        (corpus / str(number)).write_bytes(seed)
options = [
    f"-max_total_time={seconds}",
    f"-artifact_prefix={found}/{name}-",
    "-timeout=10",
    "-verbosity=0",
    "-print_final_stats=1",
]
atheris.Setup([sys.argv[0], *options, str(corpus)], getattr(targets, name, None) or getattr(reply_targets, name))
atheris.Fuzz()
