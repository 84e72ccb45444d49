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
    with jax.enable_x64(program.x64):
        return jax.export.export(function, platforms=platforms)(*program.arguments).mlir_module()


def products(text):
    product = re.compile(r"stablehlo\.(dot_general|dot|convolution)\b")
    return list(filter(product.search, text.splitlines()))


def is_accurate(product):
    """Whether this line of StableHLO keeps float32's accuracy, as the default does not."""
    return product.count("HIGHEST") == 2 or bool(_SIX_PRODUCTS.search(product))


def faults(text):
    """A sentence for each host callback, rough product and 64-bit bit cast, which a TPU refuses."""
    found = [("a rough product", line) for line in products(text) if not is_accurate(line)]
    for line in text.splitlines():
        if re.search(r"stablehlo\.(custom_call @\w*callback|send|recv|outfeed|infeed)", line):
            found.append(("a host callback", line))
        elif "stablehlo.bitcast_convert" in line and "64>" in line:
            types = re.findall(r"([a-wyz]+\d+)>", line)
            found.append((f"a bit cast from {types[0]} to {types[-1]}", line))
    places = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", text, re.MULTILINE))
    return sorted({f"{what} at {_source(line, places)}" for what, line in found})


def _source(line, places):
    """The innermost line of Python behind an operation."""
    while link := re.search(r"#loc\d*", line):
        line = places.get(link[0], "")
    place = re.search(r'"[^"]*?((?:[^"/]+/)?[^"/]+\.py)":(\d+)', line)
    return f"{place[1]}:{place[2]}" if place else "an unknown place"
