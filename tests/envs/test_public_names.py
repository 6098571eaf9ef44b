"""lure_envs is written as a user's package would be."""

import ast
from pathlib import Path

import lure_envs
import safe_init as si


def test_only_public_names_of_safe_init_are_imported():
    imported = set()
    for path in Path(lure_envs.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                imported |= {f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
    ours = {name for name in imported if name.split(".")[0] == "safe_init"}
    assert "safe_init.LureModel" in ours
    assert ours <= {f"safe_init.{name}" for name in si.__all__}
