"""How the kernels are run, which the environment variable PMDE_JIT chooses at import."""

import os

import numba

#: The versions of Numba whose internals `compiler` was written for. Any other runs as stock.
KNOWN = {(0, 68)}

_choice = os.environ.get("PMDE_JIT") or "auto"
if _choice not in ("auto", "stock", "checked"):
    raise ValueError(
        f"PMDE_JIT is {_choice!r}, which is not a way to run the kernels. "
        "Set it to 'auto', 'stock' or 'checked', or unset it."
    )

#: Whether Numba's compiler is replaced by that of `compiler`.
CUSTOM = _choice == "auto" and numba.version_info.short in KNOWN
#: Whether the kernels run as Python, with every index checked.
CHECKED = _choice == "checked"
