import os
import subprocess
import sys
from pathlib import Path

from tests.harness.machine import clean_env

names = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if '"__main__"' in path.read_text()
)
names.remove("__main__")
if unknown := set(sys.argv[1:]) - set(names):
    sys.exit(f"no benchmark {', '.join(unknown)}; choose from {', '.join(names)}")
failed = []
# These measure error rates and not speed, and take an hour, so they run only when named.
timings = [name for name in names if not name.endswith(("_calibration", "_recorded"))]
for name in sys.argv[1:] or timings:
    print(f"\n== {name} (load {os.getloadavg()[0]:.1f})", flush=True)
    argv = [sys.executable, "-m", f"benchmarks.{name}"]
    if subprocess.run(argv, env=clean_env("/nonexistent"), check=False).returncode:
        failed.append(name)
sys.exit(f"could not run: {', '.join(failed)}" if failed else 0)
