"""What must not be in a program that is lowered for an accelerator. This needs no plugin."""

import re

import jax

# The algorithm of `kernax._backend.arithmetic.matmul`, as StableHLO prints it.
_SIX_PRODUCTS = re.compile(
    r"lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32,"
    r".* num_primitive_operations = 6,"
)


def lower(program, platforms):
    """The program's StableHLO for these platforms, none of which need be present."""
    function = jax.jit(lambda *arguments: jax.tree.leaves(program.function(*arguments)))
    with jax.enable_x64(program.x64), jax.default_matmul_precision(None):
        return jax.export.export(function, platforms=platforms)(*program.arguments).mlir_module()


def products(text):
    product = re.compile(r"stablehlo\.(dot_general|dot|convolution)\b")
    return list(filter(product.search, text.splitlines()))


def is_accurate(product):
    """Whether this line of StableHLO keeps float32's accuracy, as the default does not."""
    return product.count("HIGHEST") == 2 or bool(_SIX_PRODUCTS.search(product))


def faults(text):
    """A sentence for each host callback, rough product and 64-bit bit cast, which a TPU refuses."""
    places = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", text, re.MULTILINE))
    lines, function = [], None
    for line in text.splitlines():
        if header := re.match(r"\s*func\.func \w+ (@.*?)\(", line):
            function = header[1]
        lines.append((function, line))

    def sources(line, function):
        """The innermost lines of Python behind an operation. JAX's own code is left out."""
        while link := re.search(r"#loc\d*", line):
            line = places.get(link[0], "")
        if place := re.search(r'((?:[^"/]+/)?[^"/]+\.py)":(\d+)', line):
            return {f"{place[1]}:{place[2]}"}
        calls = [(line, name) for name, line in lines if f"call {function}(" in line]
        return set().union(*(sources(*call) for call in calls)) or {"an unknown place"}

    found = [(what, line, name) for name, line in lines if (what := _fault(line))]
    return sorted({f"{what} at {place}" for what, *where in found for place in sources(*where)})


def _fault(line):
    if products(line) and not is_accurate(line):
        return "a rough product"
    if re.search(r"stablehlo\.(custom_call @\w*callback|send|recv|outfeed|infeed)", line):
        return "a host callback"
    if "stablehlo.bitcast_convert" in line and "64>" in line:
        types = re.findall(r"([a-wyz]+\d+)>", line)
        return f"a bit cast from {types[0]} to {types[-1]}"
    return None
