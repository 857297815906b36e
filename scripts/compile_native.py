"""The build hook that compiles the native structures.

It builds in a scratch folder, so no extension is left beside the sources to go stale. Without a C compiler
the wheel is pure Python. SHARDSTORE_COMPILE=0 skips compiling; SHARDSTORE_COMPILE=1 insists on it.

`python scripts/compile_native.py [PACKAGE]` compiles into a package folder, by default this checkout's.
CFLAGS and LDFLAGS add to the compiler's options.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_STRUCTURES = Path("_core", "structures")
_SETUP = """
from setuptools import Extension, setup

native = Extension("_native", ["module.c"], extra_compile_args=["-O2"])
setup(name="native", packages=[], ext_modules=[native])
"""


def compile_native(package: Path, scratch: Path) -> Path:
    """Returns the extension module, which lies in `scratch`."""
    shutil.copytree(package / _STRUCTURES / "native", scratch, dirs_exist_ok=True)
    (scratch / "setup.py").write_text(_SETUP)
    command = [sys.executable, "setup.py", "build_ext", "--inplace"]
    subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    (extension,) = scratch.glob("_native*")
    return extension


class CompileNative(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = Path(tempfile.mkdtemp(prefix="shardstore-build-"))
        wish = os.environ.get("SHARDSTORE_COMPILE")
        if version == "editable" or wish == "0":
            return
        try:
            extension = compile_native(Path(self.root) / "shardstore", self._scratch)
        except subprocess.CalledProcessError as failure:
            output = failure.stdout.decode(errors="replace")[-4000:]
            if wish == "1":
                raise RuntimeError(f"the native structures did not compile:\n{output}") from None
            self.app.display_warning(
                f"{output}\nshardstore: nothing was compiled, so it will run more slowly."
            )
            return
        build_data["force_include"][str(extension)] = ("shardstore" / _STRUCTURES / extension.name).as_posix()
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)


if __name__ == "__main__":
    target = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "shardstore"
    with tempfile.TemporaryDirectory() as folder:
        try:
            built = compile_native(target, Path(folder))
        except subprocess.CalledProcessError as error:
            sys.exit(error.stdout.decode(errors="replace"))
        (target / _STRUCTURES / built.name).unlink(missing_ok=True)  # a running process may have it loaded
        print(shutil.copy(built, target / _STRUCTURES))
