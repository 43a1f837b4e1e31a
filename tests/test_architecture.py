import ast

from support import ROOT

#: A part may import only from the layers before its own.
LAYERS = [
    {"arrays", "errors", "version"},
    {"registry", "runtime", "validation", "labels"},
    {"cells", "metrics", "conventions"},
    {"table"},
    {"kernels", "solvers", "io", "features"},
    {"svm"},
    {"selection"},
    {"model"},
    {"estimator"},
    {"sweep"},
    {"plots"},
    {"__init__", "cli"},
    {"__main__"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def imports():
    for path in (ROOT / "fbeta").rglob("*.py"):
        part = path.relative_to(ROOT / "fbeta").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((part, f"{node.module}.{name.name}".split(".")) for name in node.names)
            elif isinstance(node, ast.Import):
                yield from ((part, name.name.split(".")) for name in node.names)


def test_imports_go_one_way():
    inner = {(part, name[1]) for part, name in imports() if name[0] == "fbeta" and name[1] != part}
    assert ("svm", "kernels") in inner
    assert not [(part, used) for part, used in inner if DEPTH[used] >= DEPTH[part]]


def test_one_module_knows_scikit_learn():
    assert {part for part, name in imports() if name[0] == "sklearn"} == {"conventions"}
