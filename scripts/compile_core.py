"""The build hook that compiles `shardstore/_core` with mypyc.

It works on a copy, so no extension is left beside the sources to shadow them. Without a C compiler
the wheel is pure Python. SHARDSTORE_COMPILE=0 skips compiling; SHARDSTORE_COMPILE=1 insists on it.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_SETUP = """
import sys
from glob import glob
from mypyc.build import mypycify
from setuptools import setup

sources = sorted(path for path in glob("shardstore/_core/*.py") if not path.endswith("__init__.py"))
options = ["--ignore-missing-imports", "--follow-imports=silent"]
extensions = mypycify(options + sources, opt_level="3", debug_level="0", group_name="shardstore._core.native")
if sys.platform == "linux":  # or calls within the library go through its symbol table, and none is inlined
    extensions[0].extra_compile_args.append("-fno-semantic-interposition")
setup(name="shardstore", packages=[], ext_modules=extensions)
"""


def compile_core(package: Path, scratch: Path) -> list[Path]:
    """Returns the extension modules, which lie under `scratch`."""
    compiler = os.environ.get("CC") or sysconfig.get_config_var("CC")
    if compiler and not shutil.which(compiler.split()[0]):  # or half a minute goes on making C
        raise subprocess.CalledProcessError(1, compiler, f"there is no C compiler {compiler}".encode())
    shutil.copytree(package, scratch / "shardstore", ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    (scratch / "shardstore" / "__init__.py").write_text("")  # the core needs none of the rest
    (scratch / "setup.py").write_text(_SETUP)
    command = [sys.executable, "setup.py", "build_ext", "--inplace"]
    subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return [path for path in (scratch / "shardstore" / "_core").iterdir() if path.suffix in (".so", ".pyd")]


class CompileCore(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = Path(tempfile.mkdtemp(prefix="shardstore-build-"))
        wish = os.environ.get("SHARDSTORE_COMPILE")
        if version == "editable" or wish == "0":
            return
        try:
            extensions = compile_core(Path(self.root) / "shardstore", self._scratch)
        except subprocess.CalledProcessError as failure:
            output = failure.stdout.decode(errors="replace")[-4000:]
            if wish == "1":
                raise RuntimeError(f"the core did not compile:\n{output}") from None
            self.app.display_warning(
                f"{output}\nshardstore: the core did not compile; it will be interpreted."
            )
            return
        for path in extensions:
            build_data["force_include"][str(path)] = path.relative_to(self._scratch).as_posix()
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)
