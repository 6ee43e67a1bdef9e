"""Operators whose definitions changed between opsets, inside subgraphs and model-local functions."""

from case_builder import *

X = make_floats(2, 3, 2)


def make_if(then_output, else_output, condition, **options):
    branches = {"then_branch": Subgraph(then_output), "else_branch": Subgraph(else_output)}
    return make_node("If", make_input(condition, "bool"), **branches, **options)


def make_old_style_chain(x):
    """Returns nodes that are valid in opset 10, and that opsets 11, 13 and 18 redefine."""
    clipped = make_node("Clip", make_node("Softmax", x), min=0.05, max=0.3)
    return make_node("ReduceMean", make_node("Unsqueeze", clipped, axes=[0]), axes=[2])


CASES = [
    make_if(make_old_style_chain(X), make_node("Neg", X), True, opset=10),
    make_if(
        make_node("Neg", X), make_if(make_node("LogSoftmax", X, axis=0), make_node("Abs", X), True), False, opset=11
    ),
    make_if(make_node("Squeeze", make_node("Unsqueeze", X, [0, 2]), [0]), make_node("Neg", X), True, opset=13),
    Function("local.Chain", (X,), {}, opset=10, build_body=make_old_style_chain),
]
